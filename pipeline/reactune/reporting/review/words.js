// Every text of the page, in English and in Chinese.
const number = value => value.toLocaleString("en");
const percent = share => `${Math.round(100 * share)}%`;

const english = {
  title: "Reactune review", otherLanguage: "中文",
  conversations: "Chats", pairs: "Replies", search: "Search", undo: "Undo", more: "More",
  good: "Good", bad: "Bad", unsure: "Unsure", correct: "Correct",
  a: "A is better", b: "B is better", both: "Both fine", neither: "Both bad",
  key: "Review key", open: "Open", save: "Save", cancel: "Cancel",
  correctTitle: "What should this reply have been?", asAnswer: "A reply", asCalls: "Tool calls",
  badCalls: 'Write the calls as JSON, like [{"tool": "name", "arguments": {}}].',
  instructions: "Instructions", context: "Passages", thought: "Thought", corrected: "Corrected",
  malformed: "The agent could not read this reply",
  unreadable: "This conversation cannot be read from the recording. Mark it as unsure.",
  onConversation: "Did the agent do this job well? Pick a reply to mark only that (j, k, or tap).",
  onReply: "Marking one reply. Press Esc or tap it again to mark the conversation.",
  onPair: "Choose A or B only if the other one is not fine to send.",
  searchFor: "Search the conversations", show: "Which to show", noMatch: "Nothing matches.",
  notSampled: "A label on an item from this list trains the student, but is no part of the random sample.",
  down: "The review's server does not answer. Your earlier labels are saved.",
  refused: "Not done: ",
  filters: {
    all: "all", unlabelled: "not labelled", good: "I marked good", bad: "I marked bad",
    unsure: "I was unsure", judged_bad: "the judge says bad", feedback_bad: "feedback says bad",
    judge_differs: "the judge and I differ",
  },
  empty: {
    logs: "Every conversation has a label.",
    canary: "No conversation waits for a label. New ones come as the agent works.",
    pairs: "No pair waits for a label. Pairs come from the gateway's shadow mode.",
  },
  labelled: count => `${number(count)} labelled.`,
  toGo: {
    logs: (count, margin) => `About ${number(count)} more give the success rate to ±${margin} points.`,
    canary: count => `The verdict needs about ${number(count)} more.`,
    pairs: count => `The threshold needs at least ${number(count)} more.`,
  },
  moreConversations: count => `It also needs about ${number(count)} more conversations.`,
  enough: {
    logs: "That is enough for the success rate.",
    canary: "That is enough for a verdict: see reactune gate --live.",
    pairs: "That is enough for a threshold.",
  },
  outOfReach: "Labels alone cannot decide this yet.",
  rate: (rate, low, high) => `${percent(rate)} are good (${percent(low)} to ${percent(high)}).`,
  agreement: share => `The judge agrees with you on ${percent(share)}.`,
};

const chinese = {
  title: "Reactune 评审", otherLanguage: "English",
  conversations: "对话", pairs: "回复对比", search: "搜索", undo: "撤销", more: "更多",
  good: "好", bad: "差", unsure: "拿不准", correct: "纠正",
  a: "A 更好", b: "B 更好", both: "都可以", neither: "都不行",
  key: "评审密钥", open: "打开", save: "保存", cancel: "取消",
  correctTitle: "这条回复应该是什么？", asAnswer: "回复", asCalls: "工具调用",
  badCalls: '请用 JSON 写调用，例如 [{"tool": "名称", "arguments": {}}]。',
  instructions: "系统指令", context: "参考资料", thought: "思考", corrected: "已纠正",
  malformed: "智能体无法解析这条回复",
  unreadable: "无法从录制中读出这段对话。请标为“拿不准”。",
  onConversation: "智能体把这件事办好了吗？只想标一条回复，就先选中它（j、k 或点按）。",
  onReply: "正在标注一条回复。按 Esc 或再点一次，改为标注整段对话。",
  onPair: "只有另一条不能发给用户时，才选 A 或 B。",
  searchFor: "搜索对话", show: "显示哪些", noMatch: "没有匹配的内容。",
  notSampled: "从这个列表打开并标注的内容会用于训练，但不计入随机样本。",
  down: "评审服务没有响应。之前的标注都已保存。",
  refused: "未完成：",
  filters: {
    all: "全部", unlabelled: "未标注", good: "我标为好", bad: "我标为差", unsure: "我拿不准",
    judged_bad: "评判模型认为差", feedback_bad: "反馈为差", judge_differs: "评判模型与我不一致",
  },
  empty: {
    logs: "所有对话都已标注。",
    canary: "暂时没有待标注的对话。智能体继续工作后会有新的。",
    pairs: "暂时没有待对比的回复。它们来自网关的影子模式。",
  },
  labelled: count => `已标注 ${number(count)} 条。`,
  toGo: {
    logs: (count, margin) => `再标约 ${number(count)} 条，成功率即可精确到 ±${margin} 个百分点。`,
    canary: count => `得出结论还需约 ${number(count)} 条。`,
    pairs: count => `确定阈值至少还需 ${number(count)} 条。`,
  },
  moreConversations: count => `另外还需要约 ${number(count)} 段对话。`,
  enough: {
    logs: "已足够算出成功率。",
    canary: "已足够得出结论，请运行 reactune gate --live。",
    pairs: "已足够确定阈值。",
  },
  outOfReach: "目前只靠标注还无法得出结论。",
  rate: (rate, low, high) => `${percent(rate)} 为好（${percent(low)} 至 ${percent(high)}）。`,
  agreement: share => `评判模型与你的一致率为 ${percent(share)}。`,
};

export const languages = {en: english, zh: chinese};
