package sidecar

// A sidecar ignores a field that it does not know, so a request that needs a revision goes out only after the sidecar
// has reported that revision. The sidecar may be replaced at any time, so the request is sent on the connection that
// answered or not at all. This check is for plain RPCs: a carried call has the revision of its stream.

import (
	"context"
	"errors"
	"net"
	"reflect"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// A proxy may keep its connection while the sidecar behind it is replaced, so a report is kept only this long.
const reportLifetime = time.Second

var errConnectionChanged = status.Error(codes.Unavailable, "the connection changed after the sidecar's revision was checked")

// A revisionReport is what the sidecar at the end of one connection has said.
type revisionReport struct {
	revision   int32
	connection net.Addr
	at         time.Time
}

type revisionCheck struct {
	last atomic.Pointer[revisionReport]
}

// revisionCheckOptions must follow the host's own options, so that the check sees what the host's interceptors send.
func revisionCheckOptions() []grpc.DialOption {
	check := &revisionCheck{}
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(check.unary),
		grpc.WithChainStreamInterceptor(check.stream),
		grpc.WithPerRPCCredentials(connectionGuard{}),
	}
}

type (
	checkLimitKey        struct{}
	checkedConnectionKey struct{}
)

// withCheckLimit gives a context for calls that outlast limit once they are sent. What they wait for before that, a
// revision check or the opening of the carrier, ends with limit.
func withCheckLimit(ctx, limit context.Context) context.Context {
	return context.WithValue(ctx, checkLimitKey{}, limit)
}

// checkLimit gives the limit of [withCheckLimit], or else ctx itself.
func checkLimit(ctx context.Context) context.Context {
	if limit, has := ctx.Value(checkLimitKey{}).(context.Context); has {
		return limit
	}
	return ctx
}

// A vocabularyCall makes a GetVocabulary call below the interceptors, whose metadata is in the context already.
type vocabularyCall func(context.Context, *sidecarv1.GetVocabularyResponse, ...grpc.CallOption) error

// sendChecked calls send where the sidecar understands the request, and otherwise gives the reason not to.
func (c *revisionCheck) sendChecked(
	ctx context.Context, request any, options []grpc.CallOption, getVocabulary vocabularyCall, send func(context.Context) error,
) error {
	needed := requirementOf(request)
	if needed.revision == 0 {
		return send(ctx)
	}
	if last := c.last.Load(); last != nil && last.revision >= needed.revision && time.Since(last.at) < reportLifetime {
		if err := send(context.WithValue(ctx, checkedConnectionKey{}, last.connection)); !errors.Is(err, errConnectionChanged) {
			return err
		}
	}
	report, err := askRevision(ctx, options, getVocabulary)
	if err != nil {
		return err
	}
	if isComparable(report.connection) {
		c.last.Store(report)
	}
	if report.revision < needed.revision {
		return needed.refusal(report.revision)
	}
	return send(context.WithValue(ctx, checkedConnectionKey{}, report.connection))
}

func askRevision(ctx context.Context, options []grpc.CallOption, getVocabulary vocabularyCall) (*revisionReport, error) {
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(checkLimit(ctx), cancel)()
	var answerer peer.Peer
	checkOptions := []grpc.CallOption{grpc.Peer(&answerer)}
	for _, option := range options {
		switch option.(type) {
		case grpc.FailFastCallOption, grpc.PerRPCCredsCallOption:
			checkOptions = append(checkOptions, option)
		}
	}
	var vocabulary sidecarv1.GetVocabularyResponse
	if err := getVocabulary(checking, &vocabulary, checkOptions...); err != nil {
		return nil, err
	}
	return &revisionReport{vocabulary.ContractRevision, answerer.LocalAddr, time.Now()}, nil
}

func (c *revisionCheck) unary(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	getVocabulary := func(ctx context.Context, vocabulary *sidecarv1.GetVocabularyResponse, options ...grpc.CallOption) error {
		const method = sidecarv1.VocabularyService_GetVocabulary_FullMethodName
		return invoke(ctx, method, &sidecarv1.GetVocabularyRequest{}, vocabulary, conn, options...)
	}
	return c.sendChecked(ctx, request, options, getVocabulary, func(ctx context.Context) error {
		return invoke(ctx, method, request, reply, conn, options...)
	})
}

func (c *revisionCheck) stream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer,
	options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	// Only Carry streams its requests, and its sidecar reports the revision on the stream itself.
	if desc.ClientStreams {
		return open(ctx, desc, conn, method, options...)
	}
	getVocabulary := func(ctx context.Context, vocabulary *sidecarv1.GetVocabularyResponse, options ...grpc.CallOption) error {
		stream, err := open(ctx, &grpc.StreamDesc{}, conn, sidecarv1.VocabularyService_GetVocabulary_FullMethodName, options...)
		if err != nil {
			return err
		}
		if err := stream.SendMsg(&sidecarv1.GetVocabularyRequest{}); err != nil {
			return err
		}
		return stream.RecvMsg(vocabulary)
	}
	return newLazyStream(ctx, func(request any) (stream grpc.ClientStream, err error) {
		err = c.sendChecked(ctx, request, options, getVocabulary, func(ctx context.Context) error {
			stream, err = open(ctx, desc, conn, method, options...)
			return err
		})
		return stream, err
	}), nil
}

// A connectionGuard keeps a checked request off any other connection, to which gRPC would move it unasked. It takes the
// form of credentials because gRPC consults those after it has picked a connection and before it writes to it.
type connectionGuard struct{}

func (connectionGuard) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	checked, _ := ctx.Value(checkedConnectionKey{}).(net.Addr)
	if !isComparable(checked) {
		return nil, nil
	}
	if picked, known := peer.FromContext(ctx); known && picked.LocalAddr != checked {
		return nil, errConnectionChanged
	}
	return nil, nil
}

func (connectionGuard) RequireTransportSecurity() bool { return false }

// isComparable holds for each connection of package net, which has an address value of its own. That of a custom dialer
// may not be comparable.
func isComparable(address net.Addr) bool {
	return address != nil && reflect.ValueOf(address).Comparable()
}
