version: 1
models:
  model:
    id: claude-sonnet-5-6
    label: Sample
    base_url: http://127.0.0.1:42297
    api_key: ${secret:model}
servers:
  hosted:
    url: http://127.0.0.1:1/mcp
    oauth: connect
  shop:
    url: http://127.0.0.1:44433
    tools:
      look:
        effect: read
      pay: {}
workspaces:
  code: {}
mailboxes:
  desk:
    address: a@shop.example
    imap: imap://127.0.0.1:1
    smtp: smtp://127.0.0.1:1
    password: ${secret:shop}
memories:
  notes:
    scope: input.text
    description: Sample
tools:
  ledger:
    description: /ledger
    effect: read
    input_schema:
      type: object
      properties: {}
      required: []
    http:
      method: GET
      url: http://127.0.0.1:36101/ledger
      headers:
        Authorization: Bearer ${secret:shop}
  mend:
    description: Sample
    effect: write
    summary: Send {args.text}
    input_schema:
      type: object
      properties:
        text:
          type: string
          title: Sample
          description: Sample
          examples:
            - Sample
        tone:
          enum:
            - Sample
            - dry
      required:
        - text
    preview:
    http:
      method: POST
      url: http://127.0.0.1:36101/send
      headers:
        Authorization: Bearer ${secret:shop}
  pay:
    description: /pay
    effect: write
    summary: Pay {args.cents} cents
    input_schema:
      type: object
      properties:
        cents:
          type: integer
      required:
        - cents
    settle_seconds: 0.01
    unique: args.cents
    http:
      method: POST
      url: http://127.0.0.1:36101/pay
      headers:
        Authorization: Bearer ${secret:shop}
  post:
    description: Sample
    effect: write
    summary: Send {args.text}
    input_schema:
      type: object
      properties:
        text:
          type: string
          title: Sample
          description: Sample
          examples:
            - Sample
        tone:
          enum:
            - Sample
            - dry
      required:
        - text
    preview:
    undo:
      tool: mend
      arguments:
        text: args.text
    http:
      method: POST
      url: http://127.0.0.1:36101/send
      headers:
        Authorization: Bearer ${secret:shop}
  read:
    description: /read/{item}
    effect: read
    input_schema:
      type: object
      properties:
        item:
          type: string
      required:
        - item
    http:
      method: GET
      url: http://127.0.0.1:36101/read/{item}
      headers:
        Authorization: Bearer ${secret:shop}
  send:
    description: Sample
    effect: write
    summary: Send {args.text}
    input_schema:
      type: object
      properties:
        text:
          type: string
          title: Sample
          description: Sample
          examples:
            - Sample
        tone:
          enum:
            - Sample
            - dry
      required:
        - text
    preview:
      tool: read
      arguments:
        item: "'a'"
    http:
      method: POST
      url: http://127.0.0.1:36101/send
      headers:
        Authorization: Bearer ${secret:shop}
skills:
  manners:
    description: Sample
    instructions: Sample
rules:
  large:
    tools:
      - pay
    when: args.cents > 500
    then: ask
    description: Sample
    approvals: 2
    group: finance
  posts:
    tools:
      - post
    then: allow
agents:
  agent:
    model: model
    instructions: Sample
    description: Sample
    constraints:
      - Sample
    title: About {input.text}
    input_schema:
      type: object
      properties:
        text:
          type: string
          title: Sample
          description: Sample
          examples:
            - Sample
        tone:
          enum:
            - Sample
            - dry
    tools:
      - read
      - pay
      - send
    retry:
      attempts: 3
      first_seconds: 0.01
  boss:
    model: model
    instructions: You are boss.
    delegates:
      - agent
  clerk:
    model: model
    instructions: Sample
    tools:
      - desk__*
      - notes__*
  coder:
    model: model
    instructions: Code.
    tools:
      - code__*
  poster:
    model: model
    instructions: Sample
    checks:
      - name: Sample
        judge:
          model: model
          rubric: Sample
    tools:
      - post
      - read
flows:
  flow:
    nodes:
      look:
        tool: read
        arguments:
          item: "'a'"
      each:
        after:
          - look
        for_each: "[{'text': 'a'}]"
        agent: agent
      pay:
        after:
          - each
        tool: pay
        arguments:
          cents: '20'
pools:
  paid:
    tools:
      - pay
    period: month
    sum: args.cents
    limit: 100000
  spend:
    period: month
    cost: 100
triggers:
  hook:
    agent: agent
    auth: bearer
    secret: ${secret:shop}
  mail:
    agent: clerk
    mailbox: desk
  yearly:
    agent: agent
    cron: 0 2 1 1 *
    input: "{'text': time}"
notifications:
  hook:
    url: ${secret:notifications.hook.url}
  team:
    slack:
      bot_token: ${secret:slack.bot_token}
      app_token: ${secret:slack.app_token}
      channel: Sample
      api_url: http://127.0.0.1:1
identity_providers:
  acme:
    label: Sample
    issuer: http://127.0.0.1:1
    client_id: Sample
    client_secret: ${secret:shop}
    roles:
      manager:
        - Sample
roles:
  manager:
    require_totp: false
