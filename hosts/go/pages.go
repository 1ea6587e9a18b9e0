package sidecar

import "iter"

// paged yields the items of a listing. It fetches each page as the loop reaches it, and ends after the last page or
// with one error.
func paged[T any](firstToken string, fetch func(token string) (items []*T, next string, err error)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for token := firstToken; ; {
			items, next, err := fetch(token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			token = next
		}
	}
}
