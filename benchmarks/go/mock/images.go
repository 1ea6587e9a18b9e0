package main

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

// describeImages gives the number of images in the request and the digest of the newest, to prove that they arrived.
func describeImages(messages []message) (reply, error) {
	var urls []string
	for _, m := range messages {
		urls = append(urls, m.Content.imageURLs...)
	}
	if len(urls) == 0 {
		return reply{}, errors.New("the request has no image")
	}
	_, encoded, _ := strings.Cut(urls[len(urls)-1], ";base64,")
	data, err := base64.StdEncoding.DecodeString(encoded)
	return reply{text: fmt.Sprintf("%d %x", len(urls), sha256.Sum256(data))}, err
}
