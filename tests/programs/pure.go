// Grows by 64 MiB for each line of input, without any C allocator.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
)

var kept [][]byte

func main() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		kept = append(kept, bytes.Repeat([]byte{1}, 64<<20))
		fmt.Println("ok")
	}
}
