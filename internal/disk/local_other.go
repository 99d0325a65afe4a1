//go:build !linux && !darwin

package disk

// Local knows nothing of this system's directories, and so assumes them writable.
func Local(string) Path { return Path{Writable: true} }
