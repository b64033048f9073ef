# Call types. To use your corrections, name this file in format.call_types and train again.
# To make text a slot, write {{name}} in its place, and add `name: {kind: value}` under `slots`.
# To make a slot fixed, write its text in its place, and remove it from `slots`.
# The kinds are date, id, value, choice, passages and text. See docs/guides/call-types.md.
version: 1
call_types:
- name: sell-fruit-never
  messages:
  - role: system
    content: |-
      You sell fruit. Never guess.
      Today is {{date}}.
      The customer is {{customer}}.
  slots:
    date:
      kind: date
    customer:
      kind: value
      max_chars: 34
      max_words: 5
  tools:
  - type: function
    function:
      name: price
      description: ''
      parameters:
        properties:
          name:
            type: string
  reply_format:
    type: text
  later_system: false
  thoughts: false
  dialect: tools
- name: title
  messages:
  - role: system
    content: Title it.
  reply_format:
    type: text
  later_system: false
  thoughts: false
  dialect: tools
