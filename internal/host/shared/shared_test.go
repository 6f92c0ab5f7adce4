package shared_test

import (
	"errors"
	"testing"

	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/host/shared"
)

func open(url string) (*string, error) { return &url, nil }

func TestAValueLivesFromItsFirstUserToItsLast(t *testing.T) {
	var table shared.Table[*string]
	first, _ := table.Borrow("a", open)
	again, _ := table.Borrow("a", open)
	other, _ := table.Borrow("b", open)
	if again != first || other == first {
		t.Fatal("values are not shared by URL")
	}
	if !table.Retain(first) || table.Return(first) || table.Return(first) || !table.Return(first) {
		t.Fatal("the third of three returns was not the last")
	}
	if table.Retain(first) {
		t.Error("a value was retained after its last user left")
	}
	if next, _ := table.Borrow("a", open); next == first {
		t.Error("a value was lent after its last user left")
	}
}

func TestAFailedOpenIsTriedAgain(t *testing.T) {
	var table shared.Table[*string]
	_, err := table.Borrow("a", func(string) (*string, error) { return nil, errors.ErrUnsupported })
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("got %v", err)
	}
	if value, err := table.Borrow("a", open); err != nil || !table.Return(value) {
		t.Errorf("the failure left a user behind, or came again: %v", err)
	}
}

func TestSpellingsOfAnAddressNameOneDevice(t *testing.T) {
	for _, text := range []string{"iwarp://127.0.0.1:1", " IWARP://:2 "} {
		u, err := address.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := shared.ListeningDevice(t.Context(), u); got != "iwarp://127.0.0.1" {
			t.Errorf("%q is on %q, %v", text, got, err)
		}
	}
}
