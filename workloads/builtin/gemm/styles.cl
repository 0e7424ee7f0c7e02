// The values of the STYLE parameter. Each style's source is compiled only when it is chosen.
#define PLAIN 1
#define PANELS 2
#define TILES 3
