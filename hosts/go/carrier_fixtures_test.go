package sidecar_test

import (
	"context"
	"path"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// A tap passes a relay's Carry streams on, and records their frames. An error from a hook cuts the stream, and the
// message that the hook was shown is lost.
type tap struct {
	fromHost    func(method string, frame *sidecarv1.HostFrame) error
	fromSidecar func(method string, frame *sidecarv1.SidecarFrame) error
	ready       func(*sidecarv1.CarrierReady)

	// mu is held while a hook runs.
	mu     sync.Mutex
	starts []*sidecarv1.CallStart
	// By method, these count the calls that the host cancelled, and the bytes that it was sent and gave credit for.
	cancels, sent, credited map[string]int
}

// tapped connects through a relay with the tap, whatever TOOLNEXUS_CARRIER the suite runs with.
func tapped(t *testing.T, wire *tap) (context.Context, *sidecar.Client, *relay) {
	t.Setenv("TOOLNEXUS_CARRIER", "")
	r := &relay{carry: wire.carry}
	ctx, client := through(t, r)
	return ctx, client, r
}

func (w *tap) carry(upstream *grpc.ClientConn, host grpc.ServerStream) error {
	source, err := sidecarv1.NewCarrierServiceClient(upstream).Carry(host.Context())
	if err != nil {
		return err
	}
	methods := map[uint64]string{}
	ended := make(chan error, 2)
	go func() {
		ended <- pump(host, source, func(request *sidecarv1.CarryRequest) error { return w.seeRequest(methods, request) })
	}()
	go func() {
		ended <- pump(source, host, func(response *sidecarv1.CarryResponse) error { return w.seeResponse(methods, response) })
	}()
	return <-ended
}

func pump[M any](from interface{ RecvMsg(any) error }, to interface{ SendMsg(any) error }, see func(*M) error) error {
	for {
		message := new(M)
		if err := from.RecvMsg(message); err != nil {
			return err
		}
		if err := see(message); err != nil {
			return err
		}
		// Where this fails, the pump in the other direction gets the cause.
		to.SendMsg(message)
	}
}

func (w *tap) seeRequest(methods map[uint64]string, request *sidecarv1.CarryRequest) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, frame := range request.Frames {
		if start := frame.GetStart(); start != nil {
			methods[frame.Call] = path.Base(start.Method)
			w.starts = append(w.starts, start)
		}
		method := methods[frame.Call]
		if frame.GetCancel() != nil {
			w.cancels[method]++
		}
		w.credited[method] += int(frame.GetCredit())
		if w.fromHost != nil {
			if err := w.fromHost(method, frame); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *tap) seeResponse(methods map[uint64]string, response *sidecarv1.CarryResponse) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sent == nil {
		w.cancels, w.sent, w.credited = map[string]int{}, map[string]int{}, map[string]int{}
	}
	if response.Ready != nil && w.ready != nil {
		w.ready(response.Ready)
	}
	for _, frame := range response.Frames {
		w.sent[methods[frame.Call]] += len(frame.Message)
		if w.fromSidecar != nil {
			if err := w.fromSidecar(methods[frame.Call], frame); err != nil {
				return err
			}
		}
	}
	return nil
}

// carried gives the methods of the calls that have started, once each and sorted.
func (w *tap) carried() (methods []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, start := range w.starts {
		methods = append(methods, path.Base(start.Method))
	}
	slices.Sort(methods)
	return slices.Compact(methods)
}

// count reads one of the tap's counts for a method.
func (w *tap) count(counts *map[string]int, method string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return (*counts)[method]
}
