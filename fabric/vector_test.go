package fabric_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
)

func TestAnAddressVectorIsATableWithItsLowestGapsFilledFirst(t *testing.T) {
	const size = 12
	var v fabric.AddressVector
	var model [size]fabric.Addr
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		addr, index := must(fabric.ParseAddr(fmt.Sprint(":", 1+random.IntN(size)))), random.IntN(size+2)-1
		known := slices.Index(model[:], addr)
		if got, ok := v.Index(addr); ok != (known >= 0) || ok && got != known {
			t.Fatalf("in %v the index of %v is %d, %v", model, addr, got, ok)
		}
		if known < 0 {
			known = slices.Index(model[:], fabric.Addr{})
		}
		if got := must(v.Insert(addr)); got != known {
			t.Fatalf("in %v, %v was put at %d", model, addr, got)
		}
		model[known] = addr

		if got, err := v.Lookup(index); index < 0 || index == size || !model[index].IsValid() {
			expectInvalid(t, index, err, "no address at index")
			expectInvalid(t, index, v.Remove(index), "no address at index")
		} else if noError(t, v.Remove(index)); got != model[index] {
			t.Fatalf("in %v, index %d has %v", model, index, got)
		} else {
			model[index] = fabric.Addr{}
		}
		want := maps.Collect(slices.All(model[:]))
		maps.DeleteFunc(want, func(_ int, addr fabric.Addr) bool { return !addr.IsValid() })
		if got := maps.Collect(v.All()); !maps.Equal(got, want) {
			t.Fatalf("the vector has %v, want %v", got, want)
		}
	}
	_, err := v.Insert(fabric.Addr{})
	expectInvalid(t, "", err, "zero Addr")
}

func TestAnAddressVectorMayChangeWhileItIsListed(t *testing.T) {
	var v fabric.AddressVector
	must(v.Insert(must(fabric.ParseAddr(":1"))))
	must(v.Insert(must(fabric.ParseAddr(":2"))))
	for index := range v.All() {
		noError(t, v.Remove(index))
	}
	if left := maps.Collect(v.All()); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestAReusedIndexAlwaysNamesItsNewPeer(t *testing.T) {
	for _, kind := range []fabric.Type{fabric.RDM, fabric.DGRAM} {
		testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
			d := must(fabric.NewDomain(n.Open()))
			defer d.Close()
			var ends [4]*fabric.Endpoint
			for i := range ends {
				ends[i] = must(d.NewEndpoint(fabric.Config{Type: kind}))
			}
			var v fabric.AddressVector
			buffer := make([]byte, 8)
			for round := range 10_000 {
				peer, message := ends[1+round%3], fmt.Sprint(round)
				index := must(v.Insert(peer.Addr()))
				noError(t, ends[0].Post(fabric.Operation{Flags: fabric.Inject | fabric.Silent, Buffer: []byte(message), Peer: must(v.Lookup(index))}))
				noError(t, v.Remove(index))
				if got := buffer[:must(peer.Recv(t.Context(), buffer))]; index != 0 || string(got) != message {
					t.Fatalf("on %v, message %s to index %d arrived as %s", kind, message, index, got)
				}
			}
		})
	}
}
