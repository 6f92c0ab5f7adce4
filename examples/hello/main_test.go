package main

import (
	"os"
	"strings"
	"testing"
)

func Example() {
	main()
	// Output: hello, RDMA
}

func TestTheReadmeQuotesThisProgram(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	program := read("main.go")
	if body := program[strings.Index(program, "func main"):strings.Index(program, "\nfunc must")]; !strings.Contains(read("../../README.md"), body) {
		t.Errorf("README.md does not have:\n%s", body)
	}
}
