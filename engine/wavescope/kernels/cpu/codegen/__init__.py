"""Write a kernel as LLVM vector code, compile it for this CPU, and cache it."""
