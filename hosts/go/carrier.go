package sidecar

// The carrier is one stream that takes the place of the package's separate RPCs. It sits in the last interceptors
// before the revision check, beneath all retries, so a broken stream is a broken connection to each of its calls.
// This file decides which calls it takes. Every other call goes on as a plain RPC.

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

const (
	// A larger request would hold up the calls behind it.
	largestCarriedRequest     = 256 << 10
	longestCarriedTraceparent = 512
)

// wantsCarrier reads TOOLNEXUS_CARRIER. Dial options turn the carrier off by default, since stats handlers and per-RPC
// credentials would not see the calls inside the stream.
func wantsCarrier(hasDialOptions bool) (bool, error) {
	switch choice := strings.TrimSpace(os.Getenv("TOOLNEXUS_CARRIER")); choice {
	case "":
		return !hasDialOptions, nil
	case "stream":
		return true, nil
	case "rpc":
		return false, nil
	default:
		return false, fmt.Errorf(`sidecar: TOOLNEXUS_CARRIER is %q, and must be "stream", "rpc" or empty`, choice)
	}
}

// A carriedConn marks its calls as ones that the carrier may take, which those on [Client.Conn] are not.
type carriedConn struct{ conn *grpc.ClientConn }

type carryOption struct{ grpc.EmptyCallOption }

func (c carriedConn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return c.conn.Invoke(ctx, method, request, reply, append(slices.Clip(options), carryOption{})...)
}

func (c carriedConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	switch method {
	case sidecarv1.WatchService_GetAttachment_FullMethodName, sidecarv1.WatchService_GetModelRequest_FullMethodName:
		// A download would hold up the calls that share the stream.
		return c.conn.NewStream(ctx, desc, method, options...)
	}
	return c.conn.NewStream(ctx, desc, method, append(slices.Clip(options), carryOption{})...)
}

// A carrier sends the calls of one Client over its stream.
type carrier struct{ opener carrierOpener }

// carrierOptions must follow the host's own options, so that the host's interceptors see each call. The stream ends
// with life.
func carrierOptions(life context.Context) []grpc.DialOption {
	c := &carrier{carrierOpener{life: life}}
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(c.unary), grpc.WithChainStreamInterceptor(c.stream)}
}

func (c *carrier) unary(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	if !allowCarrying(options) {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	call, err := c.start(ctx, conn, method, request)
	if err != nil {
		return err
	}
	if call == nil {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	if err = call.receive(reply); err == io.EOF {
		return status.Error(codes.Internal, "the sidecar ended a unary call without a response")
	}
	for err == nil {
		_, err = call.next()
	}
	if err == io.EOF {
		return nil
	}
	return err
}

func (c *carrier) stream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer,
	options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if desc.ClientStreams || !allowCarrying(options) {
		return open(ctx, desc, conn, method, options...)
	}
	return newLazyStream(ctx, func(request any) (grpc.ClientStream, error) {
		call, err := c.start(ctx, conn, method, request)
		if err != nil {
			return nil, err
		}
		if call == nil {
			return open(ctx, desc, conn, method, options...)
		}
		return call.asClientStream(), nil
	}), nil
}

// start gives neither a call nor an error where the call must be a plain RPC.
func (c *carrier) start(ctx context.Context, conn *grpc.ClientConn, method string, request any) (*carriedCall, error) {
	message, isMessage := request.(proto.Message)
	traceparent, fits := traceparentOf(ctx)
	if !isMessage || !fits || ctx.Err() != nil {
		return nil, nil
	}
	if proto.Size(message) > largestCarriedRequest {
		return nil, nil
	}
	stream, err := c.opener.await(ctx, conn)
	if stream == nil {
		return nil, err
	}
	if stream.revision < newestRevision {
		if needed := requirementOf(request); needed.revision > stream.revision {
			return nil, needed.refusal(stream.revision)
		}
	}
	encoded, err := proto.Marshal(message)
	if err != nil {
		// The plain RPC fails in the same way, in gRPC's own words.
		return nil, nil
	}
	return stream.start(ctx, &sidecarv1.CallStart{Method: method, Request: encoded, Traceparent: traceparent}), nil
}

// allowCarrying reports options that have the mark of a carriedConn, and nothing that only a plain RPC can honour, such
// as an interceptor's credentials or its request for the trailer.
func allowCarrying(options []grpc.CallOption) (marked bool) {
	for _, option := range options {
		switch option := option.(type) {
		case carryOption:
			marked = true
		case grpc.StaticMethodCallOption, grpc.FailFastCallOption:
		case grpc.MaxRecvMsgSizeCallOption:
			if option.MaxRecvMsgSize < math.MaxInt32 {
				return false
			}
		default:
			return false
		}
	}
	return marked
}

// traceparentOf reports false where a call's metadata is more than a CallStart can hold.
func traceparentOf(ctx context.Context) (traceparent string, fits bool) {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	if len(outgoing) == 0 {
		return "", true
	}
	values := outgoing["traceparent"]
	if len(outgoing) > 1 || len(values) != 1 {
		return "", false
	}
	return values[0], len(values[0]) <= longestCarriedTraceparent && isPrintableASCII(values[0])
}
