# Writes OUTPUT, which implements EmbeddedHeaders.h with the files under FOLDER.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*)
set(entries "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND entries "{\"${name}\", R\"header(${text})header\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"frontend/parse/EmbeddedHeaders.h\"
static constexpr unweave::frontend::EmbeddedHeader Headers[] = {\n${entries}};
std::span<const unweave::frontend::EmbeddedHeader> unweave::frontend::embeddedHeaders() { return Headers; }
")
