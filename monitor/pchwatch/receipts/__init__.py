"""Remember what each output was made from, keep that with the cache, and hold hits against it.

`book` is all that other packages use. It takes each compile from `subjects`. `recipes` describes
its command and toolchain, `inputs` lists what it read, and `bases` its PCHs and modules. `make`
puts those into a pack, `compare` holds a pack against the disk, and both see that through `disk`.
`project` keeps one project's packs, `shelf` is their stored form, and `stores` says where it lies.
"""
