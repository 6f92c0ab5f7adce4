package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// A Plan lists what to send. It is made beforehand, so that mistakes show before
// anything is copied, and a copy into one of its own folders comes to an end.
type Plan struct {
	// Skipped lists what is neither a file, a folder nor a symbolic link.
	Skipped []string

	sources []source
	bytes   int64
}

// A source is an entry with the path that leads to it.
type source struct {
	path string
	entry
}

type entry struct {
	name   string
	kind   recordKind // 0 if it is skipped
	inside []entry
}

var errTooDeep = fmt.Errorf("folders are nested deeper than the limit of %d", maxDepth)

// Scan lists paths and all that is in them, under the names that cp -R would give them.
func Scan(ctx context.Context, paths []string) (*Plan, error) {
	p := new(Plan)
	for _, path := range paths {
		name := filepath.Base(path)
		unnamed := name == "." || name == ".." || os.IsPathSeparator(name[0])
		depth := 1
		if unnamed {
			depth = 0
		}
		e, err := p.scan(ctx, path, name, depth)
		switch {
		case err != nil:
			return nil, err
		case unnamed:
			for _, inner := range e.inside {
				p.sources = append(p.sources, source{join(path, inner.name), inner})
			}
		case e.kind != 0:
			p.sources = append(p.sources, source{path, e})
		}
	}
	return p, p.check()
}

// join does not clean its result, as link/.. is not where link is.
func join(folder, name string) string {
	if os.IsPathSeparator(folder[len(folder)-1]) {
		return folder + name
	}
	return folder + string(filepath.Separator) + name
}

func (p *Plan) scan(ctx context.Context, path, name string, depth int) (entry, error) {
	e := entry{name: name}
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return e, pathError(path, err)
	case info.Mode().IsRegular():
		e.kind = recordFile
		p.bytes += info.Size()
	case info.Mode().Type() == fs.ModeSymlink:
		e.kind = recordLink
	case !info.IsDir():
		p.Skipped = append(p.Skipped, path)
	case depth > maxDepth:
		return e, pathError(path, errTooDeep)
	default:
		e.kind = recordFolder
		if e.inside, err = p.scanFolder(ctx, path, depth); err != nil {
			return e, err
		}
	}
	return e, context.Cause(ctx)
}

func (p *Plan) scanFolder(ctx context.Context, path string, depth int) ([]entry, error) {
	found, err := os.ReadDir(path)
	if err != nil {
		return nil, pathError(path, err)
	}
	inside := make([]entry, 0, len(found))
	for _, each := range found {
		e, err := p.scan(ctx, join(path, each.Name()), each.Name(), depth+1)
		if err != nil {
			return nil, err
		}
		if e.kind != 0 {
			inside = append(inside, e)
		}
	}
	return inside, nil
}

// check refuses sources that cannot be read, or that would take each other's place. Folders merge.
func (p *Plan) check() error {
	seen := make(map[string]source, len(p.sources))
	for _, s := range p.sources {
		if other, taken := seen[s.name]; taken && (s.kind != recordFolder || other.kind != recordFolder) {
			return fmt.Errorf("%s and %s would both be named %s", Printable(other.path), Printable(s.path), Printable(s.name))
		}
		seen[s.name] = s
		if s.kind == recordFile {
			file, _, err := openSource(s.path)
			if err != nil {
				return pathError(s.path, err)
			}
			file.Close()
		}
	}
	return nil
}

// openSource opens a regular file, and does not hang if a pipe has taken its place.
func openSource(path string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is no longer a regular file")
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}
