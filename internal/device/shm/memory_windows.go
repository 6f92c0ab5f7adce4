package shm

import "github.com/weft-rdma/weft/internal/base/winshm"

// Named memory is a section that this user owns, and that admits no other.

// createNamed maps the memory that has a name, which starts as zeros.
func createNamed(name string, size int) (sharedFile, error) {
	s, err := winshm.Create(name, uint32(size))
	if err != nil {
		return sharedFile{}, err
	}
	memory, err := s.Map(size)
	if err != nil {
		s.Close()
	}
	return sharedFile{memory: memory, close: s.Close}, err
}

// openNamed maps what another has made.
func openNamed(name string, size int) ([]byte, error) {
	s, err := winshm.Open(name)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.Map(size)
}

// userScope names the user.
func userScope() string {
	user, err := winshm.User()
	if err != nil { // which createNamed will report
		return ""
	}
	return user.String()
}

func unmap(memory []byte) { winshm.Unmap(memory) }

// removeAbandoned has nothing to do, since a section ends with its last user.
func removeAbandoned() {}
