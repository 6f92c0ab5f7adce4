# Each fuzz target runs this long.
FUZZTIME ?= 10s

.PHONY: build test race lint interop soak fuzz clean

build:
	CGO_ENABLED=0 go build -o bin/weft ./cmd/weft

test:
	go test ./...

race:
	go test -race ./...

lint:
	golangci-lint run ./...
	for os in linux windows darwin; do CGO_ENABLED=0 GOOS=$$os go vet -tags interop,soak ./... || exit; done

# Needs root, and `test/rig/kernel-peer setup` once. The rig has no way to the
# Internet, so `build` first fetches the modules of the weft that the tests build.
interop: build
	go test -count=1 -tags interop ./test/wireshark
	PEER_DEVICES=rxe go test -count=1 -failfast -tags interop -exec "'$(CURDIR)/test/rig/kernel-peer'" ./test/interop

soak:
	go test -count=1 -tags soak -timeout 2h ./...

# Go fuzzes one target at a time.
fuzz:
	set -e; for package in $$(go list ./...); do \
		names=$$(go test -list '^Fuzz' $$package); \
		for name in $$(echo "$$names" | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

clean:
	rm -rf bin
