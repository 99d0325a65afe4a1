package disk

import "testing"

func TestParse(t *testing.T) {
	for line, want := range map[string]Path{
		"rw 0 2049 /dev/sda1         1000 600  350  64% /var/lib": {Writable: true, FileSystem: "/dev/sda1", Mount: "/var/lib", Size: 1000 << 10, Free: 350 << 10},
		"ro 12 41 tmpfs 64 64 0 100% /my disk":                    {Used: 12 << 10, FileSystem: "41", Mount: "/my disk", Size: 64 << 10},
		"rw 0 - map auto home 100 105 -5 105% /home":              {Writable: true, FileSystem: "/home", Mount: "/home", Size: 100 << 10},
		"rw 0 7 fuse 0 0 0 - /no/figures":                         {Writable: true},
		"rw 0 7 fuse 0 0 0 0% /no/size":                           {Writable: true},
		"ro 0 - ":                                                 {},
	} {
		if got, ok := parse(line); !ok || got != want {
			t.Errorf("%q gives %+v, want %+v", line, got, want)
		}
	}
	if got, ok := parse("Welcome to this host"); ok {
		t.Errorf("noise gives %+v", got)
	}
}
