package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log"
	"math/rand/v2"

	sidecar "toolnexus-sidecar/hosts/go"
)

const (
	imageBytes       = 1_000_000
	imagesInASession = 4
	pngSignature     = "\x89PNG\r\n\x1a\n"
)

// image is noise that follows from its number, so a later host knows what an earlier one stored.
func image(number int) (session string, data []byte, digest string) {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], uint64(number))
	data = make([]byte, imageBytes)
	rand.NewChaCha8(seed).Read(data)
	copy(data, pngSignature)
	return fmt.Sprint("images-", number/imagesInASession), data, fmt.Sprintf("%x", sha256.Sum256(data))
}

// attach sends Count messages with an image each, numbered from First.
func (d driver) attach(ctx context.Context, j job) figures {
	for number := j.First; number < j.First+j.Count; number++ {
		session, data, digest := image(number)
		attachments := []*sidecar.Attachment{{MediaType: "image/png", Data: data}}
		result := must(d.Run(ctx, sidecar.RunRequest{Agent: "worker", Prompt: "look at this", SessionID: session, Attachments: attachments}))
		if want := fmt.Sprint(number%imagesInASession+1, " ", digest); result.Text != want {
			log.Fatalf("image %d did not get the answer %q: %v", number, want, result.RunResult)
		}
	}
	return figures{"bytes": float64(j.Count * imageBytes)}
}

// readBack gets Count of those images, numbered from First.
func (d driver) readBack(ctx context.Context, j job) figures {
	for number := j.First; number < j.First+j.Count; number++ {
		session, data, digest := image(number)
		if !bytes.Equal(must(d.GetAttachment(ctx, session, digest)), data) {
			log.Fatalf("image %d came back changed", number)
		}
	}
	return figures{}
}
