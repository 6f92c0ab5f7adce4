package node

import (
	"os"

	"github.com/weft-rdma/weft/internal/base/winshm"
)

// mapFile gives an empty file size bytes, and maps them for as long as the process lives.
func mapFile(file *os.File, size int) ([]byte, error) {
	s, err := winshm.OfFile(file, uint32(size))
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.Map(size)
}
