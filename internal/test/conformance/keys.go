package conformance

import "github.com/weft-rdma/weft/verbs"

var chosenKeys = group{tests: []test{
	oneRemoteNamesMemoryOnTwoDevices, setKeyEndsTheOldKey, setKeyRefusesWhatIsTakenOrBound, attributesTellOfFaults,
}}

// mappableSize is enough for a device to let its peers map a region.
const mappableSize = 128 << 10

func oneRemoteNamesMemoryOnTwoDevices(r *rig) {
	a, b := r.pair(verbs.CanChooseKeys)
	c, d := r.pair(verbs.CanChooseKeys)
	first := b.region(make([]byte, 64), remoteRights)
	second := must(d.domain.Register(first.Bytes(), remoteRights))
	check(second.SetKey(first.Remote().Key))
	equal("the second remote", second.Remote(), first.Remote())
	a.write(first.Remote(), pattern(64, 1))
	b.settle()
	d.settle()
	sameBytes("the memory", c.read(first.Remote()), pattern(64, 1))
}

func setKeyEndsTheOldKey(r *rig) {
	a, b := r.pair(verbs.CanChooseKeys)
	region := b.region(make([]byte, mappableSize), remoteRights)
	var old verbs.Remote
	for seed, change := range []uint32{0, 1, 1 << 20} { // none, one that keeps the index, and one that does not
		old = region.Remote()
		check(region.SetKey(old.Key ^ change))
		equal("the key", region.Remote().Key, old.Key^change)
		a.write(region.Remote(), pattern(mappableSize, seed))
		sameBytes("the region", a.read(region.Remote()), pattern(mappableSize, seed))
	}
	check(must(b.domain.Register(nil, 0)).SetKey(old.Key))
	trespass(a, b, verbs.OpRead, old.Slice(0, 8), verbs.StatusRemoteAccess, "key")
}

func setKeyRefusesWhatIsTakenOrBound(r *rig) {
	a, b := r.pair(verbs.CanChooseKeys | verbs.CanWindows)
	region, other := b.region(pattern(8, 1), allRights), b.region(pattern(8, 2), allRights)
	key := region.Remote().Key
	refused(region.SetKey(other.Remote().Key), verbs.ErrBusy)
	refused(region.SetKey(other.Remote().Key^1), verbs.ErrBusy)
	refused(region.SetKey(0xFF), verbs.ErrInvalid)
	window := must(b.domain.NewWindow(verbs.DomainWindow))
	b.do(verbs.SendRequest{Op: verbs.OpBind, Window: window, Buffer: region.Bytes(), Access: verbs.RemoteRead})
	refused(region.SetKey(key^1), verbs.ErrBusy, "window")
	equal("the key", region.Remote().Key, key)
	sameBytes("the region", a.read(region.Remote()), pattern(8, 1))
	check(other.Close())
	refused(other.SetKey(key^1<<20), verbs.ErrClosed)
}

func attributesTellOfFaults(r *rig) {
	r.needFaults("delay=1ms")
	equal("Instrumented without faults", r.net.OpenFaulty("").Attributes().Instrumented, false)
	equal("Instrumented with a delay", r.net.OpenFaulty("delay=1ms").Attributes().Instrumented, true)
}
