package shm

import "github.com/weft-rdma/weft/internal/base/winshm"

// Named memory is a section that this user owns, and that admits no other.

func createNamed(name string) (memory []byte, done func(), err error) {
	return createSection(name, pipeSize)
}

// createSection maps a section, which keeps its name until done is called.
func createSection(name string, size int) (memory []byte, done func(), err error) {
	s, err := winshm.Create(name, uint32(size))
	if err != nil {
		return nil, nil, err
	}
	if memory, err = s.Map(size); err != nil {
		s.Close()
		return nil, nil, err
	}
	return memory, s.Close, nil
}

func openNamed(name string) ([]byte, error) {
	s, err := winshm.Open(name)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.Map(pipeSize)
}

// realm names the user.
func realm() string {
	user, err := winshm.User()
	if err != nil { // which openCommon will report
		return ""
	}
	return user.String()
}

// openCommon maps the memory that has a name, which starts as zeros.
func openCommon(name string, size int) (memory []byte, release func(), err error) {
	memory, done, err := createSection(name, size)
	if err != nil {
		return nil, nil, err
	}
	return memory, func() {
		unmap(memory)
		done()
	}, nil
}

func unmap(memory []byte) { winshm.Unmap(memory) }
