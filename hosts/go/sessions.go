package sidecar

import (
	"context"
	"errors"
	"iter"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// CreateSession makes a session with a budget of its own, and gives its id.
func (c *Client) CreateSession(ctx context.Context, request *sidecarv1.CreateSessionRequest) (string, error) {
	request = clone(request)
	request.IdempotencyKey = keyOr(request.IdempotencyKey)
	response, err := call(ctx, c, c.runtime.CreateSession, request)
	return response.GetSessionId(), err
}

// DeleteSession closes a session by force and erases it.
func (c *Client) DeleteSession(ctx context.Context, sessionID string) error {
	attempts := 0
	err := c.retry(ctx, func() error {
		attempts++
		_, err := c.runtime.DeleteSession(ctx, &sidecarv1.DeleteSessionRequest{SessionId: sessionID})
		return err
	})
	if attempts > 1 && errors.Is(err, ErrNotFound) {
		return nil // An attempt whose answer was lost may have erased it.
	}
	return err
}

// UpdateSession changes a session's labels or budget, and gives the session as it then is.
func (c *Client) UpdateSession(ctx context.Context, request *sidecarv1.UpdateSessionRequest) (*Session, error) {
	response, err := call(ctx, c, c.runtime.UpdateSession, request)
	return response.GetSession(), err
}

// ListSessions yields the sessions that have all of request.Labels, the most recently updated first. A nil request lists
// every session. It fetches each page as the loop reaches it, and ends after the last page or with one error.
func (c *Client) ListSessions(ctx context.Context, request *sidecarv1.ListSessionsRequest) iter.Seq2[*Session, error] {
	return func(yield func(*Session, error) bool) {
		request := clone(request)
		for {
			page, err := call(ctx, c, c.watches.ListSessions, request)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, session := range page.Sessions {
				if !yield(session, nil) {
					return
				}
			}
			if page.NextPageToken == "" {
				return
			}
			request.PageToken = page.NextPageToken
		}
	}
}
