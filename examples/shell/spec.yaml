name: shell
command: sh estimate.sh {points}
compare:
  seeds: [0, 1, 2, 3, 4, 5, 6, 7]
  few: {points: 100}
  many: {points: 10000}
