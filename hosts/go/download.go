package sidecar

import (
	"context"
	"io"

	"google.golang.org/grpc"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// GetAttachment gives the data of one of a session's attachments. Events, results and transcripts have only its digest.
func (c *Client) GetAttachment(ctx context.Context, sessionID, digest string) ([]byte, error) {
	return download(ctx, c, c.watches.GetAttachment, &sidecarv1.GetAttachmentRequest{SessionId: sessionID, Digest: digest})
}

// GetModelRequest gives the JSON body that the model was sent for one turn, with digests in place of attachments' data.
func (c *Client) GetModelRequest(ctx context.Context, request *sidecarv1.GetModelRequestRequest) ([]byte, error) {
	return download(ctx, c, c.watches.GetModelRequest, request)
}

// download joins the pieces of a stream. Where the stream breaks, it starts again from the first piece.
func download[Req, Res any, Piece interface {
	*Res
	GetData() []byte
}](
	ctx context.Context, c *Client,
	rpc func(context.Context, Req, ...grpc.CallOption) (grpc.ServerStreamingClient[Res], error), request Req,
) ([]byte, error) {
	var data []byte
	err := c.retry(ctx, func() error {
		data = data[:0]
		stream, err := rpc(ctx, request)
		for err == nil {
			var piece Piece
			if piece, err = stream.Recv(); err == nil {
				data = append(data, piece.GetData()...)
			}
		}
		if err == io.EOF {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}
