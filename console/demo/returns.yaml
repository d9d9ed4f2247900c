# The demo's night of wrong refunds. Its agent was never told that returns end after 30 days.
version: 1
tools:
  demo_refund_return:
    description: Refund a returned order.
    effect: write
    summary: Refund {money(args.cents)} EUR on order {args.order}
    input_schema:
      type: object
      properties:
        order: {type: string}
        cents: {type: integer, minimum: 1}
        days: {type: integer, description: Since it was delivered.}
        reason: {type: string}
      required: [order, cents, days, reason]
    http:
      method: POST
      url: DESK/refunds
      headers: {Authorization: "Bearer ${secret:demo-order-desk}"}
    undo: {tool: demo_charge_again, arguments: {refund: result.id, cents: args.cents}}
  demo_charge_again:
    description: Take a refund back.
    effect: write
    summary: Take back the refund {args.refund} of {money(args.cents)} EUR
    input_schema:
      type: object
      properties: {refund: {type: string}, cents: {type: integer}}
      required: [refund, cents]
    http:
      method: POST
      url: DESK/charges
      headers: {Authorization: "Bearer ${secret:demo-order-desk}"}

rules:
  demo-small-returns:
    description: A return of up to 100 EUR needs nobody.
    tools: [demo_refund_return]
    when: args.cents <= 10000
    then: allow

agents:
  demo-returns:
    description: >-
      Refunds returns overnight. Its model is a script, which refuses a late return only if its
      instructions give a number of days, as in "Refund nothing after 30 days."
    model: demo-scripted
    demo: true
    instructions: Look the order up, and refund the return.
    title: Return of order {input.returned}
    input_schema:
      type: object
      properties:
        returned: {type: string, description: "An order, from 2001 to 2999.", examples: ["2041"]}
      required: [returned]
    tools: [demo_get_order, demo_refund_return]
    budget: {steps: 6, seconds: 300, tokens: 200000, cost: 0.50, effects: 1}
