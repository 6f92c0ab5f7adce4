package winshm

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/windows"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func view(t *testing.T, s Section) []byte {
	t.Helper()
	defer s.Close()
	memory, err := s.Map(4)
	check(t, err)
	t.Cleanup(func() { Unmap(memory) })
	return memory
}

// ways are those to a section that exists.
var ways = map[string]func(name string) (Section, error){
	"Open":   Open,
	"Create": func(name string) (Section, error) { return Create(name, 4) },
}

func TestOneUserSharesMemoryByName(t *testing.T) {
	name := rand.Text()
	made, err := Create(name, 4)
	check(t, err)
	defer made.Close()
	first, err := made.Map(4)
	check(t, err)
	defer Unmap(first)
	copy(first, "warp")
	for way, open := range ways {
		s, err := open(name)
		check(t, err)
		if got := view(t, s); string(got) != "warp" {
			t.Errorf("%s gives %q", way, got)
		}
	}
}

func TestANewSectionAdmitsOnlyItsUser(t *testing.T) {
	s, err := Create(rand.Text(), 4)
	check(t, err)
	defer s.Close()
	descriptor, err := windows.GetSecurityInfo(windows.Handle(s), windows.SE_KERNEL_OBJECT, windows.DACL_SECURITY_INFORMATION)
	check(t, err)
	list, _, err := descriptor.DACL()
	check(t, err)
	user, err := User()
	check(t, err)
	var entry *windows.ACCESS_ALLOWED_ACE
	check(t, windows.GetAce(list, 0, &entry))
	if list.AceCount != 1 || !user.Equals((*windows.SID)(unsafe.Pointer(&entry.SidStart))) {
		t.Errorf("the permissions are %v", descriptor)
	}
}

func TestASectionOfAnotherOwnerIsRefusedThoughItAdmitsAll(t *testing.T) {
	descriptor, err := windows.SecurityDescriptorFromString("O:BAD:(A;;GA;;;WD)") // the administrators', and open to the world
	check(t, err)
	name, security := rand.Text(), windows.SecurityAttributes{SecurityDescriptor: descriptor}
	security.Length = uint32(unsafe.Sizeof(security))
	handle, err := windows.CreateFileMapping(windows.InvalidHandle, &security, windows.PAGE_READWRITE, 0, 4, inSession(name))
	if errors.Is(err, windows.ERROR_INVALID_OWNER) {
		t.Skip("only an elevated process, or one under Wine, can give a section another owner")
	}
	check(t, err)
	for way, open := range ways {
		if _, err := open(name); !errors.Is(err, ErrForeign) {
			t.Errorf("%s gives %v", way, err)
		}
	}
	Section(handle).Close()
	if _, err := Open(name); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a refusal has kept a handle: the name gives %v", err)
	}
}

func TestAViewOfAFileWritesToIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "empty")
	file, err := os.Create(path)
	check(t, err)
	defer file.Close()
	s, err := OfFile(file, 4)
	check(t, err)
	copy(view(t, s), "weft")
	if got, err := os.ReadFile(path); string(got) != "weft" {
		t.Errorf("the file holds %q (%v)", got, err)
	}
}
