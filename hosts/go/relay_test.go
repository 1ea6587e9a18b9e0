package sidecar_test

import (
	"cmp"
	"context"
	"io"
	"net"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// A relay passes calls on to the shared sidecar. An old one reports no contract revision, as the first release does.
type relay struct {
	old bool
	// before, where it is set, runs ahead of each call.
	before func(ctx context.Context, method string)
	// carry, where it is set, serves Carry. Otherwise the relay does not know that RPC, and each call comes by itself.
	carry func(upstream *grpc.ClientConn, host grpc.ServerStream) error
	// behind, where it is set, takes the place of the shared sidecar.
	behind *daemon
	// carries counts the attempts to open a Carry stream, which are not among the methods.
	carries atomic.Int32

	upstream *grpc.ClientConn
	server   *grpc.Server
	listener net.Listener
	mu       sync.Mutex
	methods  []string
}

func (r *relay) listen(t *testing.T, socket string) {
	r.upstream = must(grpc.NewClient(cmp.Or(r.behind, shared()).address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	r.server = grpc.NewServer(grpc.UnknownServiceHandler(r.pass))
	r.listener = must(net.Listen("unix", socket))
	go r.server.Serve(r.listener)
	t.Cleanup(func() {
		r.server.Stop()
		r.upstream.Close()
	})
}

// giveWayTo has the successor take new connections. Those that are open stay with r.
func (r *relay) giveWayTo(t *testing.T, successor *relay) {
	r.listener.Close()
	successor.listen(t, r.listener.Addr().String())
}

// takeCalls gives the methods that were called since it was last used.
func (r *relay) takeCalls() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	methods := slices.Clone(r.methods)
	r.methods = nil
	return methods
}

func (r *relay) pass(_ any, call grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(call)
	method := path.Base(name)
	if method == "Carry" {
		r.carries.Add(1)
		if r.carry == nil {
			return status.Error(codes.Unimplemented, "Method not found!")
		}
		return r.carry(r.upstream, call)
	}
	r.mu.Lock()
	r.methods = append(r.methods, method)
	r.mu.Unlock()
	if r.before != nil {
		r.before(call.Context(), method)
	}
	// An Empty carries any message, as unknown fields.
	var request emptypb.Empty
	if err := call.RecvMsg(&request); err != nil {
		return err
	}
	source, err := r.upstream.NewStream(call.Context(), &grpc.StreamDesc{ServerStreams: true}, name)
	if err == nil {
		err = source.SendMsg(&request)
	}
	for err == nil {
		var response proto.Message = &emptypb.Empty{}
		vocabulary := &sidecarv1.GetVocabularyResponse{}
		if r.old && method == "GetVocabulary" {
			response = vocabulary
		}
		if err = source.RecvMsg(response); err == nil {
			vocabulary.ContractRevision = 0
			err = call.SendMsg(response)
		}
	}
	if err == io.EOF {
		return nil
	}
	return err
}
