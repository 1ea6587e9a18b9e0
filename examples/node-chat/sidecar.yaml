# A scripted model, so that the chat needs no key. For a real one, replace `models`.
models:
  default:
    style: scripted
    rules:
      - when: { prompt: refund, turn: 1 }
        say: I can refund that once you approve it.
        word_ms: 30
        calls: [{ name: refund, args: { order: A-1, cents: 1250 } }]
      - when: { result: refunded }
        say: "All done: {results}."
        word_ms: 30
      - when: { prompt: refund }
        say: No money has moved.
      - when: { prompt: parcel, turn: 1 }
        say: I will ask the carrier, which takes a moment. You can add something meanwhile.
        word_ms: 30
        calls: [{ name: track_parcel, args: { order: A-1 } }]
      - when: { prompt: parcel }
        say: "The carrier says: {results}."
        word_ms: 30
      - when: { prompt: policy }
        say: >-
          Our policy is long, so press Stop whenever you have heard enough. Orders can be returned within thirty days of
          delivery, in the state in which they arrived. We pay the postage where the fault is ours, and you pay it where
          you have changed your mind. Money goes back the way it came, usually within five working days. Gift cards,
          opened software and anything made to measure cannot be returned. A parcel that arrives damaged should be
          photographed before it is opened, and reported within a week. That is the whole policy.
        word_ms: 400
      - say: "You said: {prompt}"
        word_ms: 30
agents:
  support:
    soul: You are the support desk of a small shop. Use the refund tool to refund an order.
    tools: [refund, track_parcel]
    require_approval: [refund]
    budget: { maxTokens: 200000 }
