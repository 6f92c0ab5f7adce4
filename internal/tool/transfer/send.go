package transfer

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/weft-rdma/weft/fabric"
)

// retryTime is how long a sender waits before it asks a busy receiver again.
const retryTime = 250 * time.Millisecond

// SendOptions are the options of [Send].
type SendOptions struct {
	Progress Progress
	// Waiting, if set, is called once if the sender has to wait for its turn.
	Waiting func()
}

// Send copies what plan lists to the receiver at url. It returns no error only
// if the receiver has confirmed all of it.
func Send(ctx context.Context, domain *fabric.Domain, url string, plan *Plan, o SendOptions) (Summary, error) {
	endpoint, err := dial(ctx, domain, url, hello{version, version, plan.bytes}, o.Waiting)
	if err != nil {
		return Summary{}, err
	}
	defer endpoint.Close()
	offer, err := parseWelcome(endpoint.PeerData())
	if err != nil {
		return Summary{}, err
	}
	region, err := domain.Alloc(int(offer.ring.Len), 0)
	if err != nil {
		return Summary{}, err
	}
	defer region.Close()

	session := startSession(ctx, endpoint, "receiver", offer.slots)
	s := sender{
		stream: ringWriter{session: session, welcome: offer, memory: region.Bytes()},
		hash:   xxh3.New(), meter: meter{report: o.Progress, total: plan.bytes},
	}
	err = s.sendAll(plan)
	session.close(err)
	return s.summary, err
}

func dial(ctx context.Context, domain *fabric.Domain, url string, h hello, waiting func()) (*fabric.Endpoint, error) {
	for first := true; ; first = false {
		endpoint, err := domain.Dial(ctx, url, fabric.Config{Data: h.encode(), Timeout: deadTime})
		if data, refused := fabric.RejectData(err); refused {
			err = parseRefusal(data)
		}
		if !errors.Is(err, errBusy) {
			return endpoint, err
		}
		if first && waiting != nil {
			waiting()
		}
		select {
		case <-time.After(retryTime):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

type sender struct {
	stream  ringWriter
	hash    *xxh3.Hasher
	meter   meter
	summary Summary
}

func (s *sender) sendAll(plan *Plan) error {
	for _, source := range plan.sources {
		if err := s.sendEntry(source.path, source.entry); err != nil {
			return err
		}
	}
	if err := s.stream.write(append(record{kind: recordEnd}.encode(), s.summary.Checksum[:]...)); err != nil {
		return err
	}
	s.stream.ship()
	for {
		if _, err := await(s.stream.session, s.stream.session.turns); errors.Is(err, errConfirmed) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (s *sender) sendEntry(path string, e entry) error {
	if err := context.Cause(s.stream.session.ctx); err != nil {
		return err
	}
	if e.kind == recordFile {
		return s.sendFile(path, e)
	}
	info, err := os.Lstat(path)
	if err != nil {
		return pathError(path, err)
	}
	r := describe(e, info)
	if e.kind == recordFolder {
		return s.sendFolder(path, r, e.inside)
	}
	target, err := os.Readlink(path)
	if err != nil {
		return pathError(path, err)
	}
	r.target = filepath.ToSlash(target)
	s.summary.Links++
	return s.stream.write(r.encode())
}

func describe(e entry, info fs.FileInfo) record {
	r := record{kind: e.kind, name: e.name, perm: info.Mode().Perm(), modified: info.ModTime()}
	if e.kind == recordFile {
		r.size = info.Size()
	}
	if runtime.GOOS == "windows" {
		r.perm &^= 0o022 // Go reports all that is not read-only as writable by everyone
	}
	return r
}

func (s *sender) sendFolder(path string, r record, inside []entry) error {
	if err := s.stream.write(r.encode()); err != nil {
		return err
	}
	for _, e := range inside {
		if err := s.sendEntry(join(path, e.name), e); err != nil {
			return err
		}
	}
	s.summary.Folders++
	return s.stream.write(record{kind: recordLeave}.encode())
}

func (s *sender) sendFile(path string, e entry) error {
	file, info, err := openSource(path)
	if err != nil {
		return pathError(path, err)
	}
	defer file.Close()
	if err := s.stream.write(describe(e, info).encode()); err != nil {
		return err
	}
	s.hash.Reset()
	for left := info.Size(); left > 0; {
		space, err := s.stream.space()
		if err != nil {
			return err
		}
		n, err := file.Read(space[:min(left, int64(len(space)))])
		if err != nil {
			return readError(path, err)
		}
		_, _ = s.hash.Write(space[:n]) // never fails
		s.stream.advance(n)
		s.meter.add(n)
		left -= int64(n)
	}
	if _, err := file.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return readError(path, err)
	}
	sum := s.hash.Sum128().Bytes()
	s.summary.addFile(info.Size(), sum)
	return s.stream.write(sum[:])
}

// readError explains a read that failed, ended early, or should have ended and did not.
func readError(path string, err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		err = ErrChanged
	}
	return pathError(path, err)
}
