package sidecar_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// pdf makes a document whose every piece differs from the others.
func pdf(size int) *sidecar.Attachment {
	data := make([]byte, size)
	for at := 0; at < size; at += 4096 {
		copy(data[at:], fmt.Sprintf("%%PDF-1.4 at %d", at))
	}
	return &sidecar.Attachment{MediaType: "application/pdf", Name: "a.pdf", Data: data}
}

func digestOf(file *sidecar.Attachment) string { return fmt.Sprintf("%x", sha256.Sum256(file.Data)) }

var unknownDigest = strings.Repeat("0", 64)

func attaching(request sidecar.RunRequest, files ...*sidecar.Attachment) sidecar.RunRequest {
	request.Attachments = files
	return request
}

func TestTheLargestAttachmentComesBackWholeThroughABrokenStream(t *testing.T) {
	pieces := 0
	ctx, client := shared().connect(t, interceptStream("GetAttachment", func(any) error {
		if pieces++; pieces == 2 {
			return connectionLost
		}
		return nil
	}))
	file := pdf(20 << 20)
	request := attaching(ask(echo, "read"), file)

	result := must(client.Run(ctx, request))

	kept := transcript(t, client, result)[0].GetInput().Attachments[0]
	same(t, []string{kept.Name, kept.Digest}, "a.pdf", digestOf(file))
	equal(t, bytes.Equal(must(client.GetAttachment(ctx, request.SessionID, kept.Digest)), file.Data), true)
	equal(t, pieces >= 22, true)
}

func TestADigestNamesAnAttachmentOfItsOwnSessionOnly(t *testing.T) {
	ctx, client := shared().connect(t)
	file := pdf(100)
	byDigest := []*sidecar.Attachment{{Digest: digestOf(file)}}
	first := must(client.Run(ctx, attaching(ask(echo, "read"), file)))

	wake := &sidecarv1.WakeRequest{SessionId: first.SessionId, HandleId: first.HandleId, Prompt: "again", Attachments: byDigest}
	equal(t, must(client.Wake(ctx, wake)).Task, 2)

	equal(t, transcript(t, client, first)[2].GetInput().Attachments[0].Size, 100)
	is(t, run(t, client, attaching(ask(echo, "read"), byDigest...)).err, sidecar.ErrNotFound)
	data, err := client.GetAttachment(ctx, first.SessionId, unknownDigest)
	is(t, err, sidecar.ErrNotFound)
	equal(t, data == nil, true)
}

func TestAPromptWithABadAttachmentIsRefused(t *testing.T) {
	_, client := shared().connect(t)
	archive := &sidecar.Attachment{MediaType: "application/zip", Data: []byte("PK")}

	isInvalid(t, run(t, client, attaching(ask(echo, "read"), archive)).err, "attachments")
	isInvalid(t, run(t, client, attaching(ask(echo, "read"), pdf(20<<20+1))).err, "attachments")
	// gRPC itself refuses a message of this size, and the client must not take that for an outage.
	is(t, run(t, client, attaching(ask(echo, "read"), pdf(64<<20))).err, sidecar.ErrInvalidRequest)
}

func TestToolsThatFinishTogetherMayEachReturnTheLargestAttachment(t *testing.T) {
	ctx, client := shared().connect(t)
	file := pdf(20 << 20)
	serve(t, client, sidecar.Func("refund", "", func(_ context.Context, refund Refund) (*sidecar.ToolResult, error) {
		return sidecar.Output(refund.Order, file), nil
	}))

	result := must(client.Run(ctx, ask(support, "twice")))

	equal(t, len(result.ToolCalls), 2)
	for _, record := range result.ToolCalls {
		equal(t, record.Result.GetError(), "")
		equal(t, record.Result.Attachments[0].Digest, digestOf(file))
	}
}

func TestAResultWithABadAttachmentEndsItsCallAndNoOther(t *testing.T) {
	for why, bad := range map[string]*sidecar.Attachment{
		"INVALID_REQUEST": {MediaType: "application/zip", Data: []byte("PK")},
		"NOT_FOUND":       {Digest: unknownDigest},
		"UTF-8":           {MediaType: "text/plain", Name: "\xff", Data: []byte("a")},
	} {
		t.Run(why, func(t *testing.T) {
			var batched atomic.Bool
			ctx, client := shared().connect(t, intercept("CompleteToolCalls", func(send func() error) error {
				batched.Store(true)
				return send()
			}))
			good := pdf(100)
			serve(t, client, sidecar.Func("refund", "", func(_ context.Context, refund Refund) (*sidecar.ToolResult, error) {
				if refund == firstRefund {
					return sidecar.Output("receipt", bad), nil
				}
				return sidecar.Output("receipt", good), nil
			}))

			// On a busy machine, two tools may finish too far apart to share a call.
			eventually(t, func() bool {
				result := must(client.Run(ctx, ask(support, "twice")))
				records := map[bool]*sidecarv1.ToolRecord{}
				for _, record := range result.ToolCalls {
					records[strings.Contains(record.Call.ArgumentsJson, firstRefund.Order)] = record
				}
				refused, kept := records[true], records[false]
				equal(t, refused.ErrorCode, sidecarv1.ErrorCode_ERROR_CODE_TOOL_FAILED)
				mentions(t, refused.Result.GetError(), why)
				stored := must(client.GetAttachment(ctx, result.SessionId, kept.Result.Attachments[0].Digest))
				equal(t, bytes.Equal(stored, good.Data), true)
				return batched.Load()
			})
		})
	}
}
