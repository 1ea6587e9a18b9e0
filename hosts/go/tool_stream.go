package sidecar

import (
	"context"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// listen keeps a stream open until taking has ended and the stream has drained, or until the sidecar refuses it.
func (h *Host) listen(taking context.Context, specs []*sidecarv1.Tool) error {
	err := h.client.persist(taking, func() error { return h.stream(taking, specs) })
	if taking.Err() != nil && h.client.life.Err() == nil {
		return nil
	}
	return err
}

// stream reads one stream. That outlives taking, to bring the invocations that were sent already, and their cancels.
func (h *Host) stream(taking context.Context, specs []*sidecarv1.Tool) error {
	open, hangUp := context.WithCancel(h.life)
	defer hangUp()
	stream, err := h.client.tools.ServeTools(open, &sidecarv1.ServeToolsRequest{
		Tools: specs, MaxConcurrent: h.client.toolConcurrency, RunningInvocationIds: h.heldIDs(), Batched: true,
		BrokenStream: h.brokenStream(),
	})
	for err == nil {
		var message *sidecarv1.ServeToolsResponse
		message, err = stream.Recv()
		h.countRead(message)
		switch {
		case message.GetReady() != nil && specs != nil:
			h.ready()
			defer context.AfterFunc(taking, func() {
				if !h.askToDrain(open, message.GetReady().StreamId) {
					hangUp()
				}
			})()
		case message.GetInvoke() != nil && specs != nil:
			h.start(append([]*Invocation{message.GetInvoke()}, message.MoreInvocations...))
		case message.GetCancel() != nil:
			h.cancel(message.GetCancel().InvocationId)
		case message.GetDrained() != nil:
			go func() {
				h.working.Wait()
				hangUp()
			}()
		}
	}
	return err
}

// countRead must see each message before the host acts on it. The sidecar sends again whatever the count leaves out, so
// a count that is too low could run a tool twice.
func (h *Host) countRead(message *sidecarv1.ServeToolsResponse) {
	if ready := message.GetReady(); ready != nil {
		h.lastReady = &sidecarv1.BrokenStream{StreamId: ready.StreamId}
	} else if message.GetInvoke() != nil && h.lastReady != nil {
		h.lastReady.InvocationsRead += int64(1 + len(message.MoreInvocations))
	}
}

// brokenStream gives nil before any stream was ready, and after one of an older sidecar, which has no id.
func (h *Host) brokenStream() *sidecarv1.BrokenStream {
	if h.lastReady.GetStreamId() == "" {
		return nil
	}
	return clone(h.lastReady)
}

// askToDrain reports whether `drained` will come. An older sidecar gives no stream id, and another replica does not
// know it. The only way to stop the invocations is then to end the stream. Those that are on the wire are lost,
// unless a later stream tells the same sidecar how many were read.
func (h *Host) askToDrain(open context.Context, streamID string) bool {
	if streamID == "" {
		return false
	}
	err := h.client.persist(open, func() error {
		_, err := h.client.tools.DrainTools(open, &sidecarv1.DrainToolsRequest{StreamId: streamID})
		return err
	})
	if err != nil && !h.stopped(open) {
		h.client.log.Warn("sidecar: the stream of tools could not be drained, so calls on the wire may be lost", "error", err)
	}
	return err == nil
}
