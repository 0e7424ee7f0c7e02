CFLAGS = -O1
SOURCES = src/main.c src/blur.c

bench: $(SOURCES) src/blur.h
	$(CC) $(CFLAGS) $(SOURCES) -o $@
