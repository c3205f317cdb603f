size=3
python - --stdin <<END
print("size $size")
END
python - --stdin <<'END'
print("$size")
END

# The plan:
# 0. python - --stdin #1 (line 2)
#    command: python - --stdin <<< 'print("size 3")'
# 1. python - --stdin #2 (line 5)
#    command: python - --stdin <<< 'print("$size")'
