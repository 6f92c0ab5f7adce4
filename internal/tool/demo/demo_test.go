package demo

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
)

func TestEveryOperationIsShown(t *testing.T) {
	testnet.SimulatedFaulty.Run(t, func(t *testing.T, n *testnet.Net) {
		a, b := n.Open(), n.Open()
		var shown []fabric.Op
		err := Run(t.Context(), a, b, testnet.ListenURL(b), Options{
			Brief: true, Connected: func(_, _ string) {},
			Report: func(step Step) { shown = append(shown, step.Op) },
		})
		if want := []fabric.Op{fabric.OpSend, fabric.OpWrite, fabric.OpRead, fabric.OpFetchAdd}; err != nil || !slices.Equal(shown, want) {
			t.Errorf("showed %v and ended with %v, want %v", shown, err, want)
		}
	})
}

func TestANetworkThatDiesEndsTheDemoInTime(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		a, b, start := n.Open(), n.Open(), time.Now()
		err := Run(t.Context(), a, b, testnet.ListenURL(b), Options{
			Brief: true, Connected: func(_, _ string) {}, Report: func(Step) { n.Isolate(b) },
		})
		a.Close()
		b.Close()
		if took := time.Since(start); !errors.Is(err, ErrTooSlow) || took >= 10*time.Second {
			t.Errorf("ended after %v with %v", took, err)
		}
	})
}
