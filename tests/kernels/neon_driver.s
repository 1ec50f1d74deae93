// Reads an image of memory from stdin, calls the worker on its first words, and writes the image to stdout.
        .bss
image:  .skip   1 << 24
heap:   .skip   1 << 24

        .text
        .globl  _start
_start: ldr     x19, =image
        mov     x20, #0
1:      mov     x0, #0
        add     x1, x19, x20
        mov     x2, #1 << 16
        mov     x8, #63                 // read
        svc     #0
        add     x20, x20, x0
        cbnz    x0, 1b
        mov     x0, x19
        bl      worker
        mov     x0, #1
        mov     x1, x19
        mov     x2, x20
        mov     x8, #64                 // write
        svc     #0
        mov     x0, #0
        mov     x8, #93                 // exit
        svc     #0

// A worker allocates once.
malloc: ldr     x0, =heap
free:   ret
        .ltorg
