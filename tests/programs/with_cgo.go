// Leaks 400 blocks in C for each line of input, from goroutines whose stacks grow and so move.
package main

/*
#include <stdlib.h>

__attribute__((noipa)) static void leak_in_c(void) {
	void *volatile block = malloc(50);
	free(block);
	block = malloc(100);
}
*/
import "C"

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync"
)

func descend(levels int) byte {
	var ballast [1024]byte
	C.leak_in_c()
	if levels > 1 {
		ballast[levels] = descend(levels - 1)
	} else {
		runtime.GC()
	}
	return ballast[levels/2]
}

func main() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var group sync.WaitGroup
		for i := 0; i < 4; i++ {
			group.Add(1)
			go func() { descend(100); group.Done() }()
		}
		group.Wait()
		fmt.Println("ok")
	}
}
