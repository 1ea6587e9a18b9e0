package sidecar

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// Watch yields a session's stored events and then its live ones, in order and once each, through any number of lost
// connections. It ends once the root is closed, or with one error, such as that of ctx. To go on in another process,
// pass the last non-zero Sequence as AfterSequence.
func (c *Client) Watch(ctx context.Context, request *sidecarv1.WatchRequest) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		request := clone(request)
		seen := cursor{sequence: request.AfterSequence}
		accepted := false
		err := c.retry(ctx, func() error {
			request.AfterSequence = seen.sequence
			stream, err := c.watches.Watch(ctx, request)
			for err == nil {
				var batch *sidecarv1.WatchResponse
				batch, err = stream.Recv()
				accepted = accepted || err == nil
				request.SessionUid = cmp.Or(request.SessionUid, batch.GetSessionUid())
				for _, event := range batch.GetEvents() {
					if seen.advance(event) && !yield(event, nil) {
						return nil
					}
				}
			}
			if err == io.EOF {
				return nil
			}
			if accepted && errors.Is(FromRPC(err), ErrOverloaded) {
				return status.Error(codes.Unavailable, err.Error())
			}
			return err
		})
		if err != nil {
			yield(nil, err)
		}
	}
}
