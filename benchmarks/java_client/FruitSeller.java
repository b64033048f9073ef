import com.fasterxml.jackson.annotation.JsonClassDescription;
import com.fasterxml.jackson.annotation.JsonTypeName;
import com.openai.client.OpenAIClient;
import com.openai.client.okhttp.OpenAIOkHttpClient;
import com.openai.helpers.ChatCompletionAccumulator;
import com.openai.models.chat.completions.ChatCompletionCreateParams;
import com.openai.models.chat.completions.ChatCompletionMessage;
import com.openai.models.chat.completions.ChatCompletionStreamOptions;
import com.openai.models.chat.completions.ChatCompletionToolMessageParam;
import java.util.Arrays;
import java.util.List;

/**
 * An ordinary agent with two strict tools, on OpenAI's Java SDK. It knows nothing about Reactune.
 *
 * <p>It holds one streamed conversation, and prints its answer to each user turn on one line. The
 * arguments are the base URL, the system prompt, the fruit that is sold, its price, how many price
 * look-ups fail before one works, and then the user's turns.
 */
public class FruitSeller {
    @JsonTypeName("price")
    @JsonClassDescription("Get a price.")
    public static class Price {
        public String name;
    }

    @JsonTypeName("buy")
    @JsonClassDescription("Buy a fruit.")
    public static class Buy {
        public String name;
    }

    private static final int MAX_STEPS = 6;

    private final OpenAIClient client;
    private final ChatCompletionCreateParams.Builder request;
    private final String fruit;
    private final String price;
    private int failures;

    FruitSeller(String baseUrl, String prompt, String fruit, String price, int failures) {
        this.client = OpenAIOkHttpClient.builder()
                .baseUrl(baseUrl)
                .apiKey("none")
                .maxRetries(0)
                .responseValidation(true) // Every chunk must fit the SDK's types.
                .build();
        this.request = ChatCompletionCreateParams.builder()
                .model("gpt-4o")
                .streamOptions(ChatCompletionStreamOptions.builder().includeUsage(true).build())
                .addSystemMessage(prompt)
                .addTool(Price.class)
                .addTool(Buy.class);
        this.fruit = fruit;
        this.price = price;
        this.failures = failures;
    }

    public static void main(String[] args) {
        var seller = new FruitSeller(args[0], args[1], args[2], args[3], Integer.parseInt(args[4]));
        try {
            for (String turn : Arrays.copyOfRange(args, 5, args.length)) {
                System.out.println(seller.answer(turn));
            }
        } finally {
            seller.client.close();
        }
    }

    /** Runs the model's tool calls until it answers the user's turn. */
    private String answer(String turn) {
        request.addUserMessage(turn);
        for (int step = 0; step < MAX_STEPS; step++) {
            var message = streamReply();
            request.addMessage(message);
            var calls = message.toolCalls().orElse(List.of());
            if (calls.isEmpty()) {
                return message.content().orElseThrow();
            }
            for (var call : calls) {
                var function = call.asFunction().function();
                String result = switch (function.name()) {
                    case "price" -> lookUp(function.arguments(Price.class).name);
                    case "buy" -> buy(function.arguments(Buy.class).name);
                    default -> "Error: no such tool";
                };
                request.addMessage(ChatCompletionToolMessageParam.builder()
                        .toolCallId(call.asFunction().id())
                        .content(result)
                        .build());
            }
        }
        throw new IllegalStateException("No answer after " + MAX_STEPS + " steps.");
    }

    private ChatCompletionMessage streamReply() {
        var accumulator = ChatCompletionAccumulator.create();
        try (var chunks = client.chat().completions().createStreaming(request.build())) {
            chunks.stream().forEach(accumulator::accumulate);
        }
        return accumulator.chatCompletion().choices().get(0).message();
    }

    private String lookUp(String name) {
        if (failures > 0) {
            failures--;
            return "Error: busy";
        }
        return ifSold(name, price);
    }

    private String buy(String name) {
        return ifSold(name, "paid");
    }

    private String ifSold(String name, String result) {
        if (!name.equals(fruit)) {
            return "Error: no such fruit";
        }
        return result;
    }
}
