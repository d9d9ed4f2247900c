# The demo's coding agent, which is installed where a sandbox is available.
version: 1
workspaces:
  demo-shop:
    description: Run its tests with `python3 -m unittest`.
    git: {url: DESK/shop.git, token: "${secret:demo-order-desk}"}
    limits: {command_seconds: 60}

agents:
  demo-coder:
    description: >-
      Fixes a failing test in a small repository, in a sandbox, and asks before it pushes. Its model
      is a script, not Claude, and knows only this one fix.
    model: demo-scripted
    demo: true
    instructions: Make the tests pass, and push the fix to a new branch.
    title: "{input.ticket}"
    input_schema:
      type: object
      properties:
        ticket: {type: string, examples: [Discounts are a cent off]}
        branch: {type: string, description: A branch that does not exist yet., examples: [fix-2]}
      required: [ticket, branch]
    checks:
      - name: the tests pass
        tool: demo-shop__shell
        arguments: {command: "'python3 -m unittest'"}
        expect: result.exit_code == 0
    tools: [demo-shop__*]
    budget: {steps: 12, seconds: 600, tokens: 200000, cost: 0.50, effects: 1}
