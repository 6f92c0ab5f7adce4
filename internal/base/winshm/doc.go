// Package winshm maps Windows' shared memory. It is empty on other systems.
package winshm
