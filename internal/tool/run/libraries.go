package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	shims     = []string{"libibverbs.so.1", "librdmacm.so.1"}
	libraries = append([]string{"libweft-core.so"}, shims...)
)

// findLibraries returns the folder that has the libraries: that of the weft at
// executable, or lib/weft beside that folder.
func findLibraries(executable string) (string, error) {
	beside := filepath.Dir(executable)
	folders := []string{beside, filepath.Join(filepath.Dir(beside), "lib", "weft")}
	for _, folder := range folders {
		missing := func(name string) bool {
			_, err := os.Stat(filepath.Join(folder, name))
			return err != nil
		}
		if !slices.ContainsFunc(libraries, missing) {
			return folder, nil
		}
	}
	return "", fmt.Errorf("weft's libraries (%s) are neither in %s nor in %s.\n"+
		"'go install' does not build them. Use weft's .deb, or its Linux archive with bin and lib kept together.\n"+
		"Or install gcc, make and rdma-core's headers (on Debian: libibverbs-dev and librdmacm-dev), and in weft's source\n"+
		"run 'make build', which leaves them beside bin/weft, or 'make install'",
		strings.Join(libraries, ", "), folders[0], folders[1])
}

// loaderVariables returns what makes the dynamic loader take the libraries in folder.
func loaderVariables(folder string) (map[string]string, error) {
	if strings.ContainsAny(folder, ":;$") {
		return nil, fmt.Errorf("the dynamic loader cannot be told of %s, as that has one of the signs : ; $", folder)
	}
	// Preloading beats a program's own search path, but its list cannot have a
	// space. Bare names are looked for in LD_LIBRARY_PATH.
	preload := slices.Clone(shims)
	for i := 0; i < len(preload) && !strings.Contains(folder, " "); i++ {
		preload[i] = filepath.Join(folder, preload[i])
	}
	return map[string]string{
		"LD_PRELOAD":      join(os.Getenv("LD_PRELOAD"), strings.Join(preload, ":")),
		"LD_LIBRARY_PATH": join(folder, os.Getenv("LD_LIBRARY_PATH")),
		// AddressSanitizer otherwise refuses to start behind a preloaded library.
		"ASAN_OPTIONS": join("verify_asan_link_order=0", os.Getenv("ASAN_OPTIONS")),
	}, nil
}

func join(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + ":" + second
}
