package share

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
)

// A beacon is a name that one process at a time can hold, and that the system
// takes back when the process ends. Anyone can see whether it is lit, with no
// help from that process, which may be stopped.
//
// A beacon holds no data. So a number is published as one beacon for the claim,
// and one more for each of its digits, which a reader finds by trying them all.
const digitBits = 6

var errLit = errors.New("another process has that name")

func beaconName(addr netip.Addr, kind string, key uint64) string {
	return fmt.Sprintf("weft/%d/%v/%s/%x", version, addr, kind, key)
}

func digitName(name string, place int, number uint32) string {
	return name + "/" + strconv.Itoa(place) + "=" + strconv.Itoa(int(number>>(place*digitBits)%(1<<digitBits)))
}

// publish claims name for a number of so many digits. It returns errLit if the name is taken.
func publish(name string, digits int, number uint32) (withdraw func(), err error) {
	names := []string{name}
	for place := range digits {
		names = append(names, digitName(name, place, number))
	}
	var lit []func()
	withdraw = func() {
		for _, putOut := range slices.Backward(lit) {
			putOut()
		}
	}
	for _, name := range names {
		putOut, err := lightBeacon(name)
		if err != nil {
			withdraw()
			return nil, err
		}
		lit = append(lit, putOut)
	}
	return withdraw, nil
}

// lookUp returns the number that is published under name. It is quickest if guess is right.
func lookUp(name string, digits int, guess uint32) (number uint32, found bool) {
	for place := range digits {
		shift, step := place*digitBits, uint32(0)
		for !beaconIsLit(digitName(name, place, guess+step<<shift)) {
			if step++; step == 1<<digitBits {
				return 0, false
			}
		}
		number |= (guess + step<<shift) & ((1<<digitBits - 1) << shift)
	}
	return number, true
}
