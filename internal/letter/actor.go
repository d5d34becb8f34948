package letter

import (
	"fmt"
	"os"
	"os/user"
)

// LocalActor is a Note's Actor where nobody has named one: the user and the host of this process.
func LocalActor() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if me, err := user.Current(); err == nil {
		name = me.Username
	}
	host, _ := os.Hostname() // The name alone will do.
	return name + "@" + host
}
