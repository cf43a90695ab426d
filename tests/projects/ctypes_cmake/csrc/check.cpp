extern "C" int successor(int x);

int main() { return successor(1) != 2; }
