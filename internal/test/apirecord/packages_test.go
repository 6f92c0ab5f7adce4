package apirecord

import (
	"go/importer"
	"go/token"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	module = "github.com/weft-rdma/weft/"
	root   = "../../../"
)

var private = regexp.MustCompile(`^(examples|test)/|\binternal\b`)

func goList(t *testing.T, args ...string) string {
	list := exec.Command("go", append([]string{"list"}, args...)...)
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	return string(out)
}

// readDir also tells the test cache, which sees only what this process reads, to watch the folder.
func readDir(t *testing.T, name string) []os.DirEntry {
	entries, err := os.ReadDir(root + name)
	if err != nil {
		t.Fatal(err)
	}
	return entries
}

// exports returns the compiler's export file of each public package.
func exports(t *testing.T) map[string]string {
	readDir(t, ".")
	args := []string{"-export", "-f", "{{.ImportPath}};{{.Export}}"}
	for path := range strings.FieldsSeq(goList(t, "-e", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"...")) {
		if name := strings.TrimPrefix(path, module); !private.MatchString(name) {
			readDir(t, name)
			args = append(args, path)
		}
	}
	files := map[string]string{}
	for line := range strings.Lines(goList(t, args...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), ";")
		files[path] = file
	}
	return files
}

func TestThePackagesKeepToTheirRecords(t *testing.T) {
	records := map[string][]string{}
	for _, entry := range readDir(t, "api") { // so that a package which is gone is a break
		if name := entry.Name(); filepath.Ext(name) == ".txt" && name != "commands.txt" {
			records[name] = nil
		}
	}
	files := exports(t)
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	for path := range files {
		pkg, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		records[strings.ReplaceAll(strings.TrimPrefix(path, module), "/", "-")+".txt"] = describe(pkg)
	}
	for name, lines := range records {
		for _, line := range lines {
			if strings.Contains(line, "internal/") {
				t.Errorf("%s would have an internal type: %s", name, line)
			}
		}
		Keep(t, root+"api/"+name, lines)
	}
}
