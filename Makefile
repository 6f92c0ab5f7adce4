# Each fuzz target runs this long.
FUZZTIME ?= 10s

.PHONY: build test race lint cross windows interop soak fuzz clean

build:
	CGO_ENABLED=0 go build -o bin/weft ./cmd/weft

test:
	go test ./...

race:
	go test -race ./...

lint:
	golangci-lint run ./...

cross:
	set -e; for os in linux windows darwin; do for arch in amd64 arm64; do \
		echo $$os/$$arch; \
		export CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch; \
		go build ./...; \
		go vet -tags interop,soak ./...; \
	done; done

# Needs root, and `test/rig/windows-go setup` once. The tests get a network of their
# own, so that they share no port with Linux builds that run meanwhile.
# Wine has one loopback address, so the packages take turns.
# The test of layers runs `go`, which is not in Wine. It covers Windows from any system.
windows:
	go mod download
	unshare --net sh -c 'ip link set lo up && exec "$$@"' - \
		test/rig/windows-go test -p 1 $$(GOOS=windows go list ./... | grep -v /layers_test)
	go test -count=1 -tags interop ./test/windows

# Needs root, and the `setup` of both rigs in test/rig once. The guest's network has no
# way to the Internet, so the modules of the weft that the tests build are fetched first.
interop:
	go mod download
	go test -count=1 -tags interop ./test/wireshark
	set -e; for device in rxe siw; do \
		PEER_DEVICES=$$device go test -count=1 -failfast -tags interop -exec "'$(CURDIR)/test/rig/kernel-peer'" ./test/interop; \
	done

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
