limits:
  # The demo's host dies, and nobody wants to wait the usual ten seconds for it.
  host_grace_ms: 500
# What the demo's agents say where no real model is given. The pauses let a person read along.
models:
  default:
    style: scripted
    rules:
      - when: {agent: support, turn: 1}
        say: I will check the order and the policy.
        word_ms: 40
        calls:
          - {name: task, args: {agent: orders, prompt: Look up A-1042.}}
          - {name: task, args: {agent: policy, prompt: It came broken.}}
      - when: {agent: orders, turn: 1}
        delay_ms: 300
        calls: [{name: find_order, args: {order: A-1042}}]
      - when: {agent: orders}
        delay_ms: 300
        say: "Found: {results}"
      - when: {agent: policy}
        delay_ms: 750
        say: Refund it in full within 30 days.
      - when: {agent: support, turn: 2}
        delay_ms: 300
        say: It qualifies for a full refund.
        word_ms: 40
        calls: [{name: refund, args: {order: A-1042, cents: 4900}}]
      - when: {agent: support, result: paid 3900}
        say: Sorry about the kettle. Your 39.00 is on its way back.
        word_ms: 40
      - when: {agent: support}
        say: Sorry, the refund was not approved. Nothing was paid.
        word_ms: 40
      - when: {agent: auditor}
        delay_ms: 300
        say: One more page.
        calls: [{name: next_page}]
