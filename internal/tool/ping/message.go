package ping

import (
	"encoding/binary"
	"fmt"

	"github.com/weft-rdma/weft/verbs"
)

// Every send is an address, a key and a length, each big-endian. The server's carry no meaning.
const messageSize = 16

func appendMessage(b []byte, remote verbs.Remote) []byte {
	b = binary.BigEndian.AppendUint64(b, remote.Addr)
	b = binary.BigEndian.AppendUint32(b, remote.Key)
	return binary.BigEndian.AppendUint32(b, uint32(remote.Len))
}

func parseMessage(b []byte) (verbs.Remote, error) {
	if len(b) != messageSize {
		return verbs.Remote{}, fmt.Errorf("%w: it sent %d bytes, not %d", ErrProtocol, len(b), messageSize)
	}
	be := binary.BigEndian
	return verbs.Remote{Addr: be.Uint64(b), Key: be.Uint32(b[8:]), Len: uint64(be.Uint32(b[12:]))}, nil
}

// fill writes text that differs in each round. rping's server echoes only up to
// the first NUL, so that is the last byte.
func fill(text []byte, round int) {
	label := copy(text, fmt.Sprintf("weft-ping-%d: ", round))
	for i := label; i < len(text); i++ {
		text[i] = 'a' + byte((i+round)%26)
	}
	text[len(text)-1] = 0
}
