package sidecar

// A sidecar ignores a field that it does not know, so a request that needs a revision goes out only after the sidecar
// has reported that revision. The answer is never kept, since the sidecar may be replaced at any time: each attempt
// asks again, and is sent on the connection that answered or not at all.

import (
	"context"
	"net"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// revisionCheckOptions must follow the host's own options, so that the check sees what the host's interceptors send.
func revisionCheckOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(checkUnary),
		grpc.WithChainStreamInterceptor(checkStream),
		grpc.WithPerRPCCredentials(connectionGuard{}),
	}
}

type (
	checkLimitKey        struct{}
	checkedConnectionKey struct{}
)

// withCheckLimit gives a context for calls that outlast limit once they are sent. Their revision checks end with limit.
func withCheckLimit(ctx, limit context.Context) context.Context {
	return context.WithValue(ctx, checkLimitKey{}, limit)
}

// A vocabularyCall makes a GetVocabulary call below the interceptors, whose metadata is in the context already.
type vocabularyCall func(context.Context, *sidecarv1.GetVocabularyResponse, ...grpc.CallOption) error

// checkRevision gives the context in which to send the request, or the reason not to send it.
func checkRevision(
	ctx context.Context, request any, options []grpc.CallOption, getVocabulary vocabularyCall,
) (context.Context, error) {
	needed := requirementOf(request)
	if needed.revision == 0 {
		return ctx, nil
	}
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	if limit, has := ctx.Value(checkLimitKey{}).(context.Context); has {
		defer context.AfterFunc(limit, cancel)()
	}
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
	if vocabulary.ContractRevision < needed.revision {
		return nil, needed.refusal(vocabulary.ContractRevision)
	}
	return context.WithValue(ctx, checkedConnectionKey{}, answerer.LocalAddr), nil
}

func checkUnary(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	ctx, err := checkRevision(ctx, request, options, func(
		ctx context.Context, vocabulary *sidecarv1.GetVocabularyResponse, options ...grpc.CallOption,
	) error {
		const method = sidecarv1.VocabularyService_GetVocabulary_FullMethodName
		return invoke(ctx, method, &sidecarv1.GetVocabularyRequest{}, vocabulary, conn, options...)
	})
	if err != nil {
		return err
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

func checkStream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer,
	options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	// No RPC of the contract streams its requests.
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
	return newLazyStream(ctx, func(request any) (grpc.ClientStream, error) {
		ctx, err := checkRevision(ctx, request, options, getVocabulary)
		if err != nil {
			return nil, err
		}
		return open(ctx, desc, conn, method, options...)
	}), nil
}

// A connectionGuard keeps a checked request off any other connection, to which gRPC would move it unasked. It takes the
// form of credentials because gRPC consults those after it has picked a connection and before it writes to it.
type connectionGuard struct{}

func (connectionGuard) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	// Each connection of package net has an address value of its own. That of a custom dialer may not be comparable.
	checked, _ := ctx.Value(checkedConnectionKey{}).(net.Addr)
	if checked == nil || !reflect.ValueOf(checked).Comparable() {
		return nil, nil
	}
	if picked, known := peer.FromContext(ctx); known && picked.LocalAddr != checked {
		return nil, status.Error(codes.Unavailable, "the connection changed after the sidecar's revision was checked")
	}
	return nil, nil
}

func (connectionGuard) RequireTransportSecurity() bool { return false }
