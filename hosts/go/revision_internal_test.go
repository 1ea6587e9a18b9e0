package sidecar

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// By revision: the SHA-256 of the sorted names of all that a request can hold. That of a released revision never changes.
var namesDigests = []string{
	"65ffa8ca52c1aace07a17d8e15efe92078eef69498e0deaa0ed4c92af6294e19",
	"d1d1dc3356e2e32ef9e76d806958eca65664c300ef0cca374aa227e27d03d1c9",
}

// requestNames gives every field and enum value that addedIn lets a request hold at a revision, as addedIn spells them.
func requestNames(revision int32) map[string]bool {
	names := map[string]bool{}
	add := func(part protoreflect.Descriptor) (isNew bool) {
		name, ours := strings.CutPrefix(string(part.FullName()), protoPackage)
		if isNew = ours && !names[name] && revisionOf(part) <= revision; isNew {
			names[name] = true
		}
		return isNew
	}
	var visit func(protoreflect.MessageDescriptor)
	visit = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if !add(field) {
				continue
			}
			if field.Message() != nil {
				visit(field.Message())
			}
			for j := 0; field.Enum() != nil && j < field.Enum().Values().Len(); j++ {
				add(field.Enum().Values().Get(j))
			}
		}
	}
	for _, request := range requestTypes() {
		if revisionOf(request) <= revision {
			visit(request)
		}
	}
	return names
}

func requestTypes() (requests []protoreflect.MessageDescriptor) {
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				requests = append(requests, methods.Get(j).Input())
			}
		}
	}
	return requests
}

func TestEveryRequestFieldAndEnumValueIsReleasedOrHasARevision(t *testing.T) {
	for revision, want := range namesDigests {
		names := slices.Sorted(maps.Keys(requestNames(int32(revision))))

		digest := sha256.Sum256([]byte(strings.Join(names, "\n")))

		if got := fmt.Sprintf("%x", digest); got != want {
			t.Fatalf("an RPC, a request field or an enum value is new to revision %d: add it to addedIn, "+
				"and only if that revision is unreleased, change its digest to %s", revision, got)
		}
	}
}

func TestEveryLineOfAddedInNamesAPartOfARequest(t *testing.T) {
	newest := int32(len(namesDigests) - 1)
	names := requestNames(newest)
	for _, request := range requestTypes() {
		names[string(request.Name())] = true
	}

	for name, revision := range addedIn {
		if !names[name] || revision < 1 || revision > newest {
			t.Errorf("addedIn has %s at revision %d, which is no addition to a request", name, revision)
		}
	}
}

func TestOneLineCoversAnAdditionWhereverItIsNested(t *testing.T) {
	listed := addedIn
	t.Cleanup(func() { addedIn = listed })
	addedIn = maps.Clone(listed)
	maps.Copy(addedIn, map[string]int32{
		"Tool.idempotent": 2, "IF_BUSY_QUEUE": 3, "HANDLE_STATE_CLOSED": 4, "RunRequest.answer": 5, "Fork.before_task": 6,
	})
	closed := &sidecarv1.HandleFilter{States: []sidecarv1.HandleState{HandleStateIdle.Proto(), HandleStateClosed.Proto()}}

	for _, c := range []struct {
		request any
		want    requirement
	}{
		{&sidecarv1.ServeToolsRequest{Tools: []*sidecarv1.Tool{{Name: "a"}}}, requirement{}},
		{&sidecarv1.ServeToolsRequest{Tools: []*sidecarv1.Tool{{}, {Idempotent: true}}}, requirement{2, "tools.idempotent"}},
		{&sidecarv1.RunRequest{Model: "a", IfBusy: sidecarv1.IfBusy_IF_BUSY_REJECT}, requirement{1, "model"}},
		{&sidecarv1.RunRequest{Model: "a", IfBusy: sidecarv1.IfBusy_IF_BUSY_QUEUE}, requirement{3, "if_busy"}},
		{&sidecarv1.ListHandlesRequest{Filter: closed}, requirement{4, "filter.states"}},
		{&sidecarv1.RunRequest{Input: &sidecarv1.RunRequest_Answer{Answer: &Answer{}}}, requirement{5, "answer"}},
		{&sidecarv1.SpawnRequest{History: &History{Fork: &Fork{BeforeTask: 1}}}, requirement{6, "history.fork.before_task"}},
		{(*sidecarv1.ListSessionsRequest)(nil), requirement{revision: 1}},
		{(*sidecarv1.RunRequest)(nil), requirement{}},
	} {
		if got := requirementOf(c.request); got != c.want {
			t.Errorf("%v needs %v, want %v", c.request, got, c.want)
		}
	}
}

func TestABrokenStreamNeedsNoRevision(t *testing.T) {
	request := &sidecarv1.ServeToolsRequest{BrokenStream: &sidecarv1.BrokenStream{StreamId: "a", InvocationsRead: 1}}

	if got := requirementOf(request); got != (requirement{}) {
		t.Errorf("%v needs %v, want nothing", request, got)
	}
}
