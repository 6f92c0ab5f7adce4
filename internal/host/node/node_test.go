package node

import (
	"encoding/binary"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/driver"
)

func store(t *testing.T, content []byte) (path string) {
	path = filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSettingsOfVersion1AreRead(t *testing.T) {
	const text = `{"version":1,"addr":"127.1.0.1","link_mtu":1500,"counters":"folder","of_a_later_lab":[],
		"limits":{"max_queue_pairs":1,"max_depth":2,"max_completions":3,"max_regions":4,"max_reads":5,"max_message":6,"max_buffers":7},
		"rules":[{"to":["127.1.0.2"],"from":"2026-01-02T00:00:00Z","until":"2026-01-03T00:00:00Z","faults":"loss=0.5"}]}`
	from := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	want := &Settings{
		Version: 1, Addr: netip.MustParseAddr("127.1.0.1"), LinkMTU: 1500, Counters: "folder", Limits: Limits{1, 2, 3, 4, 5, 6, 7},
		Rules: []Rule{{[]netip.Addr{netip.MustParseAddr("127.1.0.2")}, from, from.AddDate(0, 0, 1), "loss=0.5"}},
	}
	if got, err := read(store(t, []byte(text))); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSettingsOfALaterVersionAreRefused(t *testing.T) {
	if _, err := read(store(t, []byte(`{"version":2,"limits":[]}`))); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("the error is %v", err)
	}
}

func TestCountersKeepTheirPlacesInAFileOfAnyLength(t *testing.T) {
	order := strings.Fields(`PacketsSent PacketsReceived BytesSent BytesReceived Retransmitted Timeouts NAKsSent NAKsReceived
		RNRsSent RNRsReceived CongestionSent CongestionReceived Duplicates Relayed SendErrors EventsLost DropMalformed DropBadCRC
		DropUnknownQueuePair DropWrongState DropWrongAddress DropWrongQKey DropOutOfSequence DropStale DropNoReceive DropBadLength
		DropRefused DropBacklog DropHandshake`)
	for _, count := range []int{2, len(order), 100} {
		var content []byte
		values := make([]uint64, 100)
		for i := range count {
			values[i] = uint64(i + 1)
			content = binary.NativeEndian.AppendUint64(content, values[i])
		}
		all, err := ReadCounters[driver.Counters](filepath.Dir(store(t, content)))
		if err != nil || len(all) != 1 {
			t.Fatalf("got %v, %v", all, err)
		}
		for i, name := range order {
			if got := reflect.ValueOf(all[0]).FieldByName(name).Uint(); got != values[i] {
				t.Errorf("of %d counters, %s is %d, not %d", count, name, got, values[i])
			}
		}
	}
}
