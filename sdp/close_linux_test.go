package sdp_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

func TestCloseSaysWhatAKilledReaderLeftInTheRing(t *testing.T) {
	const urlVariable = "WEFT_TEST_READER"
	if url := os.Getenv(urlVariable); url != "" {
		c, err := sdp.Dial(t.Context(), url)
		check(t, err)
		_, _ = io.Copy(c, c) // until it is killed
		return
	}
	t.Parallel()
	for unread, want := range map[int]error{0: nil, 1000: verbs.ErrUndelivered} {
		l, err := sdp.Listen("shm://127.0.0.1:0")
		check(t, err)
		defer l.Close()
		reader := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		reader.Env = append(os.Environ(), urlVariable+"="+l.URL())
		check(t, reader.Start())
		c, err := l.Accept()
		check(t, err)
		_, err = c.Write(pattern(10))
		check(t, err)
		expectBytes(t, c, pattern(10))

		check(t, reader.Process.Signal(unix.SIGSTOP))
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Wait4(reader.Process.Pid, nil, unix.WUNTRACED, nil)
		}
		_, err = c.Write(pattern(unread))
		check(t, err)
		eventually(t, "all is in the ring", func() bool { return c.(*sdp.Conn).State().Memory == 0 })
		check(t, reader.Process.Kill())
		_ = reader.Wait() // which says that it was killed
		expectCut(t, c)
		expect(t, c.Close(), want)
	}
}
