package winshm

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// ErrForeign is the error of a name whose section is not this user's.
var ErrForeign = errors.New("the shared memory is another user's")

// A Section is a handle. Its name and its memory last until the last handle and view have gone.
type Section windows.Handle

// Close leaves the views as they are.
func (s Section) Close() { _ = windows.CloseHandle(windows.Handle(s)) } // fails only for what is no handle

// Map returns a view of the first size bytes, for reading and writing.
func (s Section) Map(size int) ([]byte, error) {
	view, err := windows.MapViewOfFile(windows.Handle(s), windows.FILE_MAP_WRITE, 0, 0, uintptr(size))
	if err != nil {
		return nil, os.NewSyscallError("MapViewOfFile", err)
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&view)), size), nil // not the collector's memory
}

// Unmap undoes Map.
func Unmap(view []byte) { _ = windows.UnmapViewOfFile(uintptr(unsafe.Pointer(&view[0]))) } // fails only for what is no view

// OfFile returns a section of a file, which it lengthens to size.
func OfFile(file *os.File, size uint32) (Section, error) {
	handle, err := windows.CreateFileMapping(windows.Handle(file.Fd()), nil, windows.PAGE_READWRITE, 0, size, nil)
	return Section(handle), os.NewSyscallError("CreateFileMapping", err)
}

// User returns this process's user.
func User() (*windows.SID, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, os.NewSyscallError("GetTokenInformation", err)
	}
	return user.User.Sid, nil
}

// inSession puts a name in the session's name space, which needs no privilege.
func inSession(name string) *uint16 { return windows.StringToUTF16Ptr(`Local\` + name) }

// Create returns this user's section of a name. If there is none, it makes one of size zeros, for this user alone.
func Create(name string, size uint32) (Section, error) {
	user, err := User()
	if err != nil {
		return 0, err
	}
	// The owner is spelled out, since an elevated process would give its objects to the group of administrators.
	descriptor, err := windows.SecurityDescriptorFromString(fmt.Sprintf("O:%sD:P(A;;GA;;;%[1]s)", user))
	if err != nil {
		return 0, fmt.Errorf("describe the memory's permissions: %w", err)
	}
	security := windows.SecurityAttributes{SecurityDescriptor: descriptor}
	security.Length = uint32(unsafe.Sizeof(security))
	handle, err := windows.CreateFileMapping(windows.InvalidHandle, &security, windows.PAGE_READWRITE, 0, size, inSession(name))
	if handle == 0 { // one that exists comes with an error too
		return 0, os.NewSyscallError("CreateFileMapping", err)
	}
	return ifOurs(Section(handle))
}

var openFileMapping = windows.NewLazySystemDLL("kernel32.dll").NewProc("OpenFileMappingW")

// Open returns this user's section of a name.
func Open(name string) (Section, error) {
	handle, _, err := openFileMapping.Call(windows.FILE_MAP_WRITE|windows.READ_CONTROL, 0, uintptr(unsafe.Pointer(inSession(name))))
	if handle == 0 {
		return 0, os.NewSyscallError("OpenFileMapping", err)
	}
	return ifOurs(Section(handle))
}

// ifOurs closes s unless this user owns it. That it could be opened shows
// nothing, since its maker may have let anyone in, but only a privilege makes another the owner.
func ifOurs(s Section) (Section, error) {
	if err := s.checkOwner(); err != nil {
		s.Close()
		return 0, err
	}
	return s, nil
}

func (s Section) checkOwner() error {
	user, err := User()
	if err != nil {
		return err
	}
	descriptor, err := windows.GetSecurityInfo(windows.Handle(s), windows.SE_KERNEL_OBJECT, windows.OWNER_SECURITY_INFORMATION)
	if err != nil {
		return os.NewSyscallError("GetSecurityInfo", err)
	}
	if owner, _, err := descriptor.Owner(); err != nil || owner == nil || !owner.Equals(user) {
		return ErrForeign
	}
	return nil
}
